"""The numbers that a measurement reports, in its summary, its plot and its JSON."""

import json
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from riskbook_lib.commands.measure.data import Data
from riskbook_lib.commands.measure.training import Trained
from riskbook_lib.networks.landscape import NetworkLandscape
from riskbook_lib.sampling.estimates.curve import Curve
from riskbook_lib.sampling.estimates.estimate import Estimate

DELTA = 0.05  # the share of data sets for which the bound may fail


class Result(NamedTuple):
    name: str
    file: str
    landscape: NetworkLandscape
    curve: Curve
    trained: list[Trained]


def counts_errors(curve: Curve) -> bool:
    return bool(curve.info["loss"] == "zero-one")


def was_cut_short(curve: Curve) -> bool:
    return bool(curve.betas[-1] < curve.info["beta_max"])


def round_sizes(most: float) -> list[int]:
    sizes = (step * 10**power for power in range(9) for step in (1, 2, 5))
    return [m for m in sizes if m <= most]


def sizes_in_reach(curve: Curve) -> list[int]:
    """Round numbers of training examples that this run can speak of."""
    sizes = round_sizes(curve.betas[-1])
    return [m for m in sizes if np.isfinite(predicted_risk(curve, m).value)]


def predicted_risk(curve: Curve, m: ArrayLike) -> Estimate:
    """The mean risk under the prior times (1 - R)^m, or exp(-mR) for a smooth loss."""
    return curve.annealed_risk(m) if counts_errors(curve) else curve.boltzmann_risk(m)


def held_out_risk(curve: Curve, m: ArrayLike) -> Estimate:
    """At the β whose weight exp(-βR) has the slope of the prediction's weight."""
    if counts_errors(curve):
        m = m / (1 - curve.annealed_risk(m).value)
    return curve.holdout_risk(m)


def lowest_bound(curve: Curve) -> tuple[float, Estimate]:
    """A β and its PAC-Bayes bound. It holds at every β at once, so we may choose."""
    betas = curve.betas[curve.betas <= curve.beta_trusted]
    bounds = curve.risk_bound(betas, DELTA)
    safe = np.where(bounds.trusted, bounds.value + 2 * bounds.stderr, np.inf)
    beta = float(betas[safe.argmin()])
    return beta, curve.risk_bound(beta, DELTA)


def baseline(curve: Curve, data: Data) -> tuple[str, float]:
    """The best answer that ignores the inputs, and its risk."""
    y = data.scored.y
    if curve.info["loss"] == "squared-error":
        return "the mean target", float(y.var(0).sum())
    shares = np.unique(y, return_counts=True)[1] / len(y)
    if counts_errors(curve):
        return "the commonest label", float(1 - shares.max())
    return "the labels' shares", float(-shares @ np.log(shares))


def as_json(results: list[Result], data: Data) -> str:
    """In the format that book/manual/file-formats.md states."""
    held_out = 0 if data.held_out is None else len(data.held_out.y)
    counts = {"scored": len(data.scored.y), "held_out": held_out}
    _, risk = baseline(results[0].curve, data)
    content = {
        "format": "riskbook-measurement",
        "version": 1,
        "data": {"name": data.name, **counts, "baseline": risk, "notes": data.notes},
        "models": [_model(result) for result in results],
    }
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def _model(result: Result) -> dict[str, Any]:
    curve, bound = result.curve, None
    if counts_errors(curve):
        beta, estimate = lowest_bound(curve)
        bound = {"beta": beta, "delta": DELTA} | _finite(vars(estimate))
    predictions = [
        {
            "m": m,
            "risk": _finite(vars(predicted_risk(curve, m))),
            "held_out_risk": _finite(vars(held_out_risk(curve, m)))
            if curve.info["held_out"]
            else None,
        }
        for m in sizes_in_reach(curve)
    ]
    return {
        "name": result.name,
        "curve": result.file,
        "info": curve.info,
        "beta_reached": curve.betas[-1],
        "beta_trusted": curve.beta_trusted,
        "prior_risk": _finite(vars(curve.boltzmann_risk(0))),
        "predicted": predictions,
        "trained": [_finite(each._asdict()) for each in result.trained],
        "bound": bound,
    }


def _finite(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity."""
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in fields.items()
    }
