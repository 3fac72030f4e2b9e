"""Each benchmark runs, at a size that says nothing about speed."""

import sys
from importlib import import_module
from itertools import product
from pathlib import Path

import pytest
import torch

from riskbook_lib.theory import rlct

ROOT = Path(__file__).parents[1]
TINY = {
    "calibration": "--quick",
    "draws": "--seeds 1 --only schools --no-peer",
    "fast_path": "--only small --beta 1 --effort 0.05",
    "forward_pass": "--digits 10 --products 64",
    "jobs": "--effort 0.01 --only reading curve.save theory.rlct list",
    "launches": "--digits 4 --chains 1 --only CNN1",
    "learning_coefficient": "--seeds 1 --effort 0.005 --only Well --no-peer",
    "local_learning_coefficient": "--effort 0.1 --only 30-20-25 --no-peer",
    "network_calibration": "--seeds 1 --only linear;",
    "network_curve": "--scored 4 --held-out 4 --beta-max 0.5 --effort 0.1",
    "network_descent": "--scored 10 --chains 1 --patience 0.1",
    "network_speed": "--scored 4 --burn-in 0 --stages 1 --source builtin",
    "residual": "--scored 10 --beta-max 0.5 --effort 0.1",
    "time_left": "--effort 0.01 --only perceptron",
    "perceptron": "--seeds 1 --effort 0.005 --no-peer",
    "pretrained": "--only stand-in --examples 9 --beta-max 0.5 --effort 0.05",
}


def test_none_is_left_out():
    assert {path.stem for path in ROOT.glob("benchmarks/[a-z]*.py")} == TINY.keys()


@pytest.mark.parametrize("name", TINY)
def test_it_prints_its_figures(name, monkeypatch, capsys, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("RISKBOOK_PROGRESS", "0")
    monkeypatch.setattr(sys, "argv", [name, *TINY[name].split()])
    import_module(f"benchmarks.{name}").main()
    assert "| Target | Measured |" in capsys.readouterr().out


def test_the_exact_coefficients_of_deep_linear_networks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    aoyagi = import_module("benchmarks.local_learning_coefficient").aoyagi

    def constraints(rank, widths):
        """The fewest that make a product zero, over the ranks on its way."""
        if len(widths) == 1:
            return rank * widths[0]
        return min(
            (rank - lower) * (widths[0] - lower) + constraints(lower, widths[1:])
            for lower in range(min(rank, widths[0]) + 1)
        )

    for m, hidden, n, rank in product(range(2, 8), range(2, 8), range(2, 8), range(3)):
        exact = rlct.reduced_rank(m, n, hidden, rank)[0]
        assert aoyagi([m, hidden, n], rank) == pytest.approx(exact)
    for widths in product([1, 2, 3, 7], repeat=5):
        exact = constraints(widths[0], widths[1:]) / 2
        assert aoyagi(widths, 0) == pytest.approx(exact)


@pytest.mark.parametrize("seed", [126, 5016])
def test_a_narrow_mode_that_the_known_ones_point_away_from(seed, monkeypatch):
    """With these seeds, a search along the chains' own directions misses it."""
    monkeypatch.syspath_prepend(ROOT)
    run = import_module("benchmarks.calibration").run
    found = run(seed, 0.1, "unequal mixture in 10", torch.device("cpu"))
    misses = abs(found.errors["log_partition"])  # NaN where not trusted
    assert misses[-1] < 4  # the coldest, where the narrow mode counts most
    assert not (misses >= 4).any()
