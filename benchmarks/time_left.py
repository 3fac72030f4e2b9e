"""How well does the progress bar foresee the time left, early in a run?"""

import argparse
import os
import time
from unittest import mock

import numpy as np
import torch
from torch import nn

import riskbook_lib as rb
from benchmarks import _timing
from riskbook_lib.sampling.run.progress import Progress

SHARES = (0.1, 0.25, 0.5)  # of the run's time, at which the forecast is read


def network(count: int, inputs: int, units: int, loss: str) -> rb.NetworkLandscape:
    x = torch.randn(count, inputs, generator=torch.Generator().manual_seed(0))
    model = nn.Sequential(nn.Linear(inputs, units), nn.ReLU(), nn.Linear(units, 2))
    y = (x[:, 0] * x[:, 1] > 0).long()
    return rb.NetworkLandscape(model, x, y, loss=loss, device="cpu")


def perceptron(w: torch.Tensor) -> torch.Tensor:
    return torch.special.ndtr(-2 * w[:, 0] / w.norm(dim=1))


def monomial(w: torch.Tensor) -> torch.Tensor:
    return w[:, 0] ** 2 * w[:, 1] ** 4


RUNS = {  # a function that makes the landscape, and beta_max
    "The perceptron, 200 weights": (lambda: rb.Landscape(perceptron, 200), 1e4),
    "w₁²w₂⁴": (lambda: rb.Landscape(monomial, 2, bounds=(-1, 1)), 1e6),
    "24 signs": (lambda: rb.Landscape(lambda w: (w > 0).double().mean(1), 24), 100),
    "4-12-2, cross-entropy": (lambda: network(100, 4, 12, "cross-entropy"), 100),
    "4-12-2, 0-1 loss": (lambda: network(100, 4, 12, "zero-one"), 200),
    "20-200-2, 0-1 loss": (lambda: network(400, 20, 200, "zero-one"), 400),
}


def ratios(landscape: rb.Landscape, beta_max: float, effort: float) -> np.ndarray:
    """The time foreseen over the time that was truly left, at each of the shares."""
    advance, rows = Progress.advance, []

    def watch(progress: Progress, length: int) -> None:
        advance(progress, length)
        work = progress.schedule.work_left(progress._stages, progress._plan)
        if work is not None:
            rows.append((time.perf_counter(), work * progress.pace))

    began = time.perf_counter()
    with mock.patch.object(Progress, "advance", watch):
        rb.risk_entropy(landscape, beta_max, effort=effort)
    times, foreseen = np.transpose(rows)
    moments = began + (times[-1] - began) * np.array(SHARES)
    shown = np.maximum(np.searchsorted(times, moments) - 1, 0)
    return foreseen[shown] / (times[-1] - times[shown])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", default=0.5, type=float)
    parser.add_argument("--only", default="", help="runs whose name holds this")
    options = parser.parse_args()
    os.environ["RISKBOOK_PROGRESS"] = "0"
    found = {}
    for name, (make, beta_max) in RUNS.items():
        if options.only in name:
            rb.risk_entropy(make(), 0.1, effort=0.01)  # torch loads parts on first use
            found[name] = ratios(make(), beta_max, options.effort)
    _timing.print_table(
        ["Foreseen / true", *(f"After {share:.0%}" for share in SHARES)],
        [[name, *(f"{each:.2f}" for each in row)] for name, row in found.items()],
    )
    low, high = np.min(list(found.values())), np.max(list(found.values()))
    aim, met = "Within a factor of two", 0.5 <= low <= high <= 2
    _timing.print_targets([(aim, f"{low:.2f} to {high:.2f}", met)])


if __name__ == "__main__":
    main()
