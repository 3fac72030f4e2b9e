"""Do a network's error bars hold? Curves and version spaces, with exact answers."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import riskbook_lib as rb
from benchmarks import _calibration, _timing
from benchmarks._calibration import Run, misses

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from exact_networks import NETWORKS, Truth, exact_landscape  # noqa: E402

DEPTHS = np.array([0.2, 1.0, 2.5, 5.0])  # where to ask, as β/n
FEW = 100  # examples
Errors = dict[str, np.ndarray]


def curve_errors(landscape: rb.NetworkLandscape, truth: Truth, **options) -> Errors:
    # With many examples the whole depth would take hundreds of temperatures.
    betas = truth.n * DEPTHS / (1 if truth.n < FEW else 10)
    risks = truth.boltzmann_risk(betas)
    curve = rb.risk_entropy(landscape, betas[-1], **options)
    asked = {"log_partition": betas, "boltzmann_risk": betas, "log_mass": risks}
    asked["annealed_risk"] = 0.8 * betas * (1 - risks)
    errors = {}
    for name, points in asked.items():
        exact = [getattr(truth, name)(point) for point in points]
        errors[name] = misses(getattr(curve, name)(points), exact.__getitem__)
    return errors


def space_errors(landscape: rb.NetworkLandscape, truth: Truth, **options) -> Errors:
    try:
        found = rb.version_space(landscape, **options).log_mass
    except ValueError as error:  # some chain found no fit
        found = rb.Estimate(np.nan, np.nan, False, str(error))
    return {"log Z(D)": misses(found, lambda _: truth.log_version_space)}


METHODS = {"curve": curve_errors, "version space": space_errors}


def run(seed: int, effort: float, problem: str, device: torch.device) -> Run:
    name, _, method = problem.rpartition("; ")
    landscape, truth = exact_landscape(name, device), Truth(len(NETWORKS[name][1]))
    began = _timing.clock(device)
    errors = METHODS[method](landscape, truth, seed=seed, effort=effort)
    return Run(
        problem, f"every {method}", effort, _timing.clock(device) - began, errors
    )


def main() -> None:
    options = _calibration.options(__doc__, seeds=8).parse_args()
    problems = [
        f"{name}; {method}"
        for method in METHODS
        for name in NETWORKS
        if method == "curve" or len(NETWORKS[name][1]) < FEW
    ]
    _calibration.calibrate(partial(run, device=options.device), problems, options)


if __name__ == "__main__":
    main()
