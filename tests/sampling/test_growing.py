"""Runs that go on to a larger β, and runs against the clock."""

import itertools
import shutil
import time
from pathlib import Path

import numpy as np
import pinned_runs
import pytest
from estimates import assert_matches
from long_runs import (
    RunsEachTaskTwice,
    assert_same_samples,
    interrupted,
    network,
    valley,
)

import riskbook_lib as rb
from riskbook_lib.sampling.run import checkpoint
from riskbook_lib.sampling.run.population import Population

OLD = Path(__file__).parents[1] / "release" / "checkpoints-1"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)

    def run(beta_max, name="run", landscape=None, **options):
        options |= {"effort": 0.03, "checkpoint": tmp_path / name}
        return rb.risk_entropy(landscape or valley(), beta_max, **options)

    return run


def exact(beta):
    return -np.log1p(6 * np.asarray(beta)) / 2


def test_a_larger_beta_pays_only_for_the_new_temperatures(run):
    first, second = run(2), run(300)
    old, new = np.split(second._stages, [len(first._stages)])
    for stage, twin in zip(first._stages, old, strict=True):
        np.testing.assert_array_equal(stage.risks, twin.risks)
    added = second.betas[len(first.betas) :].tolist()
    assert [stage.beta for stage in new] == added + added[::-1]
    assert_matches(second.log_partition([1, 3, 300]), exact([1, 3, 300]), 0.1)
    assert_same_samples(run(300), second)


def test_it_cools_on_from_the_cooled_chains(run, monkeypatch):
    cooled = next(
        stage for stage in run(2, landscape=network())._stages if stage.beta == 2
    )
    risks = []

    def look(population, request):
        risks.append(population.chains.risks.numpy())
        raise KeyboardInterrupt

    monkeypatch.setattr(Population, "visit", look)
    with interrupted(lambda stages: False):
        run(5, landscape=network())
    np.testing.assert_array_equal(risks[0], cooled.risks[-1, : len(risks[0])])


def test_growing_after_a_stop_or_on_workers_changes_no_number(run):
    run(2)
    with interrupted(lambda stages: stages[-1].heating):
        run(2, "stopped")
    assert_same_samples(run(9, "stopped", executor=RunsEachTaskTwice()), run(9))


def test_version_1_grows_unless_it_has_begun_to_heat(tmp_path):
    options = {"beta_max": 30, "effort": 0.004}
    path = shutil.copy(OLD / "hmc.npz", tmp_path)
    assert (
        rb.risk_entropy(pinned_runs.valley(), **options, checkpoint=path).betas[-1]
        == 30
    )
    options |= {
        "best_known": 0.0,
        "checkpoint": shutil.copy(OLD / "best-known.npz", tmp_path),
    }
    for _ in "as version 1", "and as rewritten":
        with pytest.raises(ValueError, match="beta_max was 3.0 and is now 30"):
            rb.risk_entropy(pinned_runs.valley(), **options)
        rb.risk_entropy(pinned_runs.valley(), **options | {"beta_max": 3})


@pytest.fixture
def sweeps(monkeypatch):
    """A clock that counts sweeps."""
    from riskbook_lib.sampling.moves.all_weights import AllWeightsChains

    count, sweep = [0], AllWeightsChains.sweep

    def counted(*arguments, **options):
        count[0] += 1
        return sweep(*arguments, **options)

    monkeypatch.setattr(AllWeightsChains, "sweep", counted)
    monkeypatch.setattr(time, "perf_counter", lambda: count[0])
    return count


def test_a_time_limit_gives_a_checked_curve_and_a_second_call_goes_on(run, sweeps):
    reached = [0]
    while reached[-1] < 1e4:
        began, curve = sweeps[0], run(1e4, time_limit=120)
        reached.append(top := curve.betas[-1])
        assert_matches(curve.log_partition(top), exact(top), 0.15)
        assert sweeps[0] - began <= 120
        if top < 1e4:
            assert sweeps[0] - began > 90
            assert "time_limit" in curve.log_partition(1e4).reason
    assert len(reached) > 3 and all(a < b for a, b in itertools.pairwise(reached))


def test_a_limit_too_short_for_anything_still_gains_a_temperature(run):
    counts = [len(run(1e4, time_limit=1e-9).betas) for _ in range(2)]
    assert counts == [3, 4]


@pytest.mark.parametrize("limit", [0, -1, np.nan, "60"])
def test_a_bad_time_limit_is_refused(run, limit):
    with pytest.raises(ValueError, match="time_limit must be"):
        run(1, time_limit=limit)
