"""The PAC-Bayes bound, in which prior mass takes the place of a model's capacity."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

LOCAL_PRIOR = (
    "The prior is centred on the model's own weights. The bound holds only if those "
    "were chosen without the scored examples."
)
SAW_INPUTS = (
    "A new BatchNorm took its statistics from the scored examples, so the theorem does "
    "not apply. First run the model in training mode on other inputs."
)
REFUTED = (
    "The held-out risk is clearly above the bound, so the theorem does not apply. "
    "Fixed weights or the inputs' scaling may depend on the scored examples, or the "
    "held-out ones may come from another population."
)


def dependence(info: Mapping[str, Any]) -> str | None:
    """Why the prior that a landscape describes may depend on its examples, if so."""
    if isinstance(prior := info.get("prior"), dict) and prior["local"]:
        return LOCAL_PRIOR
    return SAW_INPUTS if info.get("prior_saw_inputs") else None


def refutes(
    held_out: tuple[float, float], count: int, bound: tuple[float, float]
) -> bool:
    """Whether a risk on so many held-out examples lies too far above a bound.

    Each comes with its Monte Carlo error.
    """
    risk, limit = held_out[0] - 2 * held_out[1], bound[0] + 2 * bound[1]
    # By Chernoff's inequality, a true bound is so far exceeded once in a thousand.
    return bool(risk > limit and count * _kl(risk, limit) > math.log(1000))


def _kl(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """The divergence between two coins with these chances."""
    p, q = np.asarray(first), np.asarray(second)
    return np.asarray(rel_entr(p, q) + rel_entr(1 - p, 1 - q))


def require_confidence(delta: Any) -> None:
    if not isinstance(delta, Real) or not 0 < float(delta) < 1:
        raise ValueError(
            f"delta is the chance that the bound fails, so it must lie between 0 and "
            f"1, not {delta!r}."
        )


def pac_bayes(
    risk: ArrayLike, divergence: ArrayLike, examples: int, delta: float
) -> np.ndarray:
    """The largest R for which kl(risk ‖ R) ≤ (divergence + log(2√n / δ)) / n.

    This is Maurer's form of the theorem (arXiv:cs/0411099).
    """
    risk = np.clip(risk, 0, 1)
    slack = np.maximum(divergence, 0) + math.log(2 * math.sqrt(examples) / delta)
    low, high = risk, np.ones_like(risk)
    for _ in range(50):
        middle = (low + high) / 2
        inside = examples * _kl(risk, middle) <= slack
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return np.where(np.isnan(risk + slack), math.nan, high)
