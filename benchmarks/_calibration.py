"""What the two calibration benchmarks share: their options, tallies and report."""

import argparse
import multiprocessing
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from itertools import product

import numpy as np

import riskbook_lib as rb
from benchmarks import _timing

EFFORTS = (1.0, 0.1)


def misses(estimate: rb.Estimate, exact: Callable[[int], float]) -> np.ndarray:
    """In standard errors, with NaN where the estimate is not trusted."""
    value, stderr = np.atleast_1d(estimate.value, estimate.stderr)
    errors = np.full(len(value), np.nan)
    for i in np.flatnonzero(estimate.trusted):
        errors[i] = (value[i] - exact(i)) / stderr[i]
    return errors


@dataclass(frozen=True)
class Run:
    problem: str
    subtotal: str
    effort: float
    seconds: float
    errors: dict[str, np.ndarray]  # the `misses` of each kind of estimate


@dataclass
class Tally:
    """The errors of some estimates, in units of their own standard errors."""

    runs: int = 0
    seconds: float = 0.0
    asked: int = 0
    errors: list[float] = field(default_factory=list)  # of the trusted ones

    @property
    def trusted(self) -> float:
        return len(self.errors) / self.asked

    @property
    def covered(self) -> float:
        return float(np.mean(np.abs(self.errors) <= 2)) if self.errors else np.nan

    @property
    def worst(self) -> float:
        return float(np.abs(self.errors).max(initial=0))

    def cells(self) -> list[str]:
        mean = np.mean(self.errors) if self.errors else np.nan
        return [
            f"{self.trusted:.1%}",
            f"{self.covered:.1%}",
            f"{self.worst:.1f}",
            f"{mean:+.1f}",
        ]


def count_up(runs: list[Run], effort: float) -> dict[str, Tally]:
    """A tally for each problem, kind of estimate and subtotal, and for "all"."""
    tallies: dict[str, Tally] = defaultdict(Tally)
    for one in (one for one in runs if one.effort == effort):
        keys = one.problem, one.subtotal, "all"
        for key in keys:
            tallies[key].runs += 1
            tallies[key].seconds += one.seconds
        for name, errors in one.errors.items():
            for key in (name, *keys):
                tallies[key].asked += len(errors)
                tallies[key].errors.extend(errors[~np.isnan(errors)])
    return tallies


def report(runs: list[Run]) -> None:
    full, low = (count_up(runs, effort) for effort in EFFORTS)
    names = list(dict.fromkeys(one.problem for one in runs))
    totals = [*dict.fromkeys(one.subtotal for one in runs), "all"]
    names += [name for name in full if name not in (*names, *totals)] + totals
    columns = ["trusted", "covered", "worst", "mean"]
    _timing.print_table(
        ["", "seconds a run", *columns, *(f"{name} at 1/10" for name in columns)],
        [
            [name, f"{tally.seconds / tally.runs:.1f}" if tally.runs else ""]
            + tally.cells()
            + low[name].cells()
            for name, tally in ((name, full[name]) for name in names)
        ],
    )
    a, b = full["all"], low["all"]
    least = min({one.problem for one in runs}, key=lambda name: full[name].covered)
    _timing.print_targets(
        [
            (
                "Two standard errors cover the truth in 90 to 99% of trusted estimates",
                f"{a.covered:.1%}; {b.covered:.1%} at 1/10",
                0.9 <= a.covered <= 0.99 and 0.9 <= b.covered <= 0.99,
            ),
            (
                "They cover at least 88% on each problem, at default effort",
                f"{full[least].covered:.1%}, on {least}",
                full[least].covered >= 0.88,
            ),
            (
                "At least 90% trusted at default effort",
                f"{a.trusted:.1%} of {a.asked:,}, from {a.runs} runs",
                a.trusted >= 0.9,
            ),
            (
                "No trusted estimate more than 5 standard errors off",
                f"{a.worst:.1f}; {b.worst:.1f} at 1/10",
                max(a.worst, b.worst) <= 5,
            ),
        ]
    )


def options(description: str | None, seeds: int) -> argparse.ArgumentParser:
    parser = _timing.options(description, seeds)
    parser.set_defaults(first_seed=5000)
    parser.add_argument("--only", default="", help="problems whose name holds this")
    parser.add_argument(
        "--jobs", default=1, type=int, help="processes, of one thread each if several"
    )
    return parser


def calibrate(
    run: Callable[[int, float, str], Run],
    problems: Sequence[str],
    options: argparse.Namespace,
) -> None:
    """Call `run(seed, effort, problem)` for each of them, and report."""
    os.environ["RISKBOOK_PROGRESS"] = "0"
    names = [name for name in problems if options.only in name]
    if not names or min(options.seeds, options.jobs) < 1:
        raise SystemExit("Nothing to run: check --only, --seeds and --jobs.")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(_timing.hardware(options.device))
    print(f"Seeds {seeds[0]} to {seeds[-1]}; efforts {EFFORTS[0]:g} and {EFFORTS[1]}.")
    columns = zip(*product(seeds, EFFORTS, names), strict=True)
    if options.jobs == 1:
        report(list(map(run, *columns)))
        return
    # A new process reads these as it loads torch and numpy.
    os.environ |= {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context) as pool:
        report(list(pool.map(run, *columns)))
