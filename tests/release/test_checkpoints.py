"""A checkpoint of each kind of chains, and of each version, carries on."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pinned_runs
import pytest
import torch
from long_runs import assert_same_samples, interrupted
from pinned_runs import RUNS

import riskbook_lib as rb
from riskbook_lib.networks.annealed import annealed_risks
from riskbook_lib.networks.samplers.layerwise import settings

HERE = Path(__file__).parent
FILES = sorted(HERE.glob("checkpoints-*/*.npz"))
CURVES = [file for file in FILES if file.stem in RUNS]
SAMPLERS = {"hmc-smooth": "hmc", "best-known": "hmc", "all-weights": "hmc"}
SAMPLERS |= {"guided": "layerwise", "wide": "layerwise"}


def copied(file, folder):
    return Path(shutil.copy(file, folder))


@torch.no_grad()
def brute_force(landscape, beta):
    """log Z(β) from draws of the prior, and its standard error."""
    count = 1500 if landscape.dim > 1000 else 40_000
    draws = landscape.target.prior_draws(count, torch.Generator().manual_seed(0))
    terms = torch.exp(-beta * landscape.target.risk(draws).double())
    return float(terms.mean().log()), float(terms.std() / terms.mean()) / count**0.5


def test_every_kind_has_a_fixture_of_every_version():
    assert len(CURVES) == 3 * len(RUNS)


@pytest.mark.parametrize("file", CURVES, ids=lambda f: f"{f.parent.name}/{f.stem}")
def test_a_run_keeps_its_stages_and_ends_with_the_right_answer(file, tmp_path):
    make, options, _ = RUNS[file.stem]
    path, beta = copied(file, tmp_path), options["beta_max"]
    curve = rb.risk_entropy(make(), **options, checkpoint=path)
    with np.load(file) as saved:
        done = len(saved["beta"])
        kept = np.concatenate([stage.risks for stage in curve._stages[:done]])
        assert np.array_equal(kept, saved["risk"]) and done < len(curve._stages)
    assert curve.info["sampler"] == SAMPLERS.get(file.stem, file.stem)
    found, (exact, error) = curve.log_partition(beta), brute_force(make(), beta)
    assert abs(found.value - exact) < 4 * np.hypot(found.stderr, error) < 1.5
    assert_same_samples(rb.risk_entropy(make(), **options, checkpoint=path), curve)


@pytest.mark.parametrize("file", CURVES, ids=lambda f: f"{f.parent.name}/{f.stem}")
def test_the_chains_are_where_they_were(file, tmp_path, monkeypatch):
    """Their weights, put together again, have the risks that were last recorded."""
    from riskbook_lib.sampling.run.workers import LocalWorkers

    make, options, _ = RUNS[file.stem]
    landscape, positions = make(), []

    def look(workers, request):
        positions.extend(each.chains.position() for each in workers._populations)
        raise KeyboardInterrupt

    monkeypatch.setattr(LocalWorkers, "visit", look)
    with interrupted(lambda stages: False):
        rb.risk_entropy(landscape, **options, checkpoint=copied(file, tmp_path))
    with np.load(file) as saved, torch.no_grad():
        risks = landscape.target.risk(torch.cat(positions))
        np.testing.assert_allclose(risks, saved["risk"][-1], atol=1e-5)


def test_a_finished_run_of_version_1_gives_its_curve_and_is_left_alone(tmp_path):
    file = HERE / "checkpoints-1" / "finished.npz"
    path, (make, options, _) = copied(file, tmp_path), RUNS["layerwise"]
    curve = rb.risk_entropy(make(), **options, checkpoint=path)
    with np.load(file) as saved:
        assert curve._density.ordered.tolist() == sorted(saved["risk"].flat)
    assert path.read_bytes() == file.read_bytes()


def test_the_oldest_fixture(tmp_path):
    bowl = rb.Landscape(lambda w: w.square().sum(1) / 2, 3)
    path = copied(HERE / "checkpoints-1" / "bowl.npz", tmp_path)
    found = rb.risk_entropy(bowl, 10, effort=0.02, checkpoint=path).log_partition(10)
    assert abs(found.value + 1.5 * np.log(11)) < 4 * found.stderr < 0.4


@pytest.mark.parametrize("name", pinned_runs.OTHER_METHODS)
@pytest.mark.parametrize("version", [2, 3])
def test_the_other_methods_carry_on(version, name, tmp_path):
    file = HERE / f"checkpoints-{version}" / f"{name}.npz"
    path = copied(file, tmp_path)
    assert pinned_runs.OTHER_METHODS[name](checkpoint=path).isfinite().all()
    with np.load(file) as before, np.load(path) as after:
        assert len(before["beta"]) < len(after["beta"])
        assert np.array_equal(after["risk"][: len(before["risk"])], before["risk"])


def test_the_manual_states_every_key_that_is_written(tmp_path):
    manual = (HERE.parents[1] / "book/manual/file-formats.md").read_text("utf-8")
    stated = set(re.findall(r"`([\w/]+)`", manual))
    network = pinned_runs.with_trunk()
    rb.risk_entropy(network, 0.1, effort=0.1, checkpoint=tmp_path / "curve.npz")
    annealed_risks(network, [1], sweeps=1, checkpoint=tmp_path / "annealed.npz")
    for file in [*HERE.glob("checkpoints-3/*.npz"), *tmp_path.iterdir()]:
        with np.load(file) as saved:
            header = json.loads(saved["header"].tobytes())
            keys = {re.sub(r"^(population|cooled)\d+/", "", key) for key in saved}
        keys = {re.sub(r"^(state|step|tally)/.*", r"\1/NAME", key) for key in keys}
        keys = {re.sub(r"^accepted/.*", "accepted/MOVE", key) for key in keys}
        assert header["version"] == 3
        assert {*keys, *header, *header["plan"]} <= stated


def test_a_retuned_sampler_carries_on_from_the_same_file(tmp_path, monkeypatch):
    make, options, _ = RUNS["wide"]
    path = copied(HERE / "checkpoints-3" / "wide.npz", tmp_path)
    retuned = replace(settings.WIDE_HEAD_FEW_EXAMPLES, trajectories=5, bridge=1)
    monkeypatch.setattr(settings, "WIDE_HEAD_FEW_EXAMPLES", retuned)
    curve = rb.risk_entropy(make(), **options, checkpoint=path)
    assert len(curve._stages[-2].risks) < len(curve._stages[1].risks) / 2
    found, (exact, error) = curve.log_partition(4), brute_force(make(), 4)
    assert abs(found.value - exact) < 4 * np.hypot(found.stderr, error) < 1.5


def test_the_facts_after_which_measure_names_a_checkpoint_are_as_released():
    """With one more, an unfinished measurement would not be found, and start afresh."""
    facts = pinned_runs.with_trunk().target.describe()
    assert " ".join(facts) == "dim prior loss examples held_out resolution"
