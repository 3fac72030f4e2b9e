"""A measured value that says how far it can be trusted."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Point = tuple[float, float, str | None]  # value, error, reason for distrust


@dataclass(frozen=True, eq=False)
class Estimate:
    """`value`, `stderr` and `trusted` are numbers or arrays, like the question asked.

    `stderr` is widened for having few independent chains, so that value ± 2 stderr is
    a 95% interval. `reason` says why anything is untrusted and what to do about it, and
    is None otherwise. Outside the sampled range the value is NaN.
    """

    value: Any
    stderr: Any
    trusted: Any
    reason: str | None = None


def unknown(reason: str) -> Point:
    return math.nan, math.nan, reason


def elementwise(
    name: str, values: ArrayLike, one: Callable[[float], Point], signed: bool = False
) -> Estimate:
    """Answer a question of any shape, a number at a time."""
    try:
        points = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be a number or an array of them, not {values!r}."
        ) from None
    if np.isnan(points).any():
        raise ValueError(f"{name} must be a number, not NaN.")
    if not signed and (points < 0).any():
        raise ValueError(f"{name} must be zero or more, not {points.min():g}.")
    results = [one(float(point)) for point in points.ravel()]
    value, stderr = (np.reshape([r[i] for r in results], points.shape) for i in (0, 1))
    trusted = np.array([r[2] is None for r in results], bool).reshape(points.shape)
    reason = " ".join(dict.fromkeys(r[2] for r in results if r[2])) or None
    if points.ndim == 0:
        return Estimate(float(value), float(stderr), bool(trusted), reason)
    return Estimate(value, stderr, trusted, reason)
