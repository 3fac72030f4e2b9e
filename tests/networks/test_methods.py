"""Every method gets checkpoints, workers and a progress bar from the one loop."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from long_runs import RunsEachTaskTwice, interrupted
from pinned_runs import OTHER_METHODS, wide

import riskbook_lib as rb
from riskbook_lib.networks.samplers import choice
from riskbook_lib.sampling.run import checkpoint
from riskbook_lib.sampling.run.population import Population


def wide_curve(**options):
    curve = rb.risk_entropy(wide(), 1, effort=0.05, chains=4, **options)
    return torch.tensor(curve._density.ordered)


METHODS = OTHER_METHODS | {"a wide head's curve": wide_curve}


@pytest.fixture(autouse=True)
def two_populations(monkeypatch):
    sized = choice._for_device

    def split(*arguments, **options):
        return choice.replace(sized(*arguments, **options), populations=2)

    monkeypatch.setattr(choice, "_for_device", split)
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)


@pytest.mark.parametrize("name", METHODS)
def test_stops_and_workers_change_no_number(name, tmp_path, monkeypatch):
    run, path = METHODS[name], tmp_path / "run.npz"
    expected = run()
    with interrupted(lambda stages: len(stages) == 2):
        run(checkpoint=path)
    with interrupted(lambda stages: len(stages) == 3):
        run(checkpoint=path, executor=RunsEachTaskTwice())
    with ThreadPoolExecutor(2) as threads:
        assert torch.equal(run(checkpoint=path, executor=threads), expected)
    monkeypatch.delattr(Population, "visit")
    assert torch.equal(run(checkpoint=path), expected)


def test_a_version_space_keeps_its_draws_through_a_stop_in_the_reverse_run(tmp_path):
    run, path = METHODS["version-space"], tmp_path / "run.npz"
    with interrupted(lambda stages: stages[-1].heating):
        run(checkpoint=path)
    assert torch.equal(run(checkpoint=path), run())


@pytest.mark.parametrize(
    ("name", "status"),
    [("sample", "cooling"), ("version-space", "forward run"), ("annealed", "m=")],
)
def test_each_method_reports_its_progress(name, status, tmp_path, monkeypatch):
    monkeypatch.setenv("RISKBOOK_PROGRESS", str(path := tmp_path / "status"))
    with interrupted(lambda stages: status in path.read_text("utf-8")):
        METHODS[name]()
