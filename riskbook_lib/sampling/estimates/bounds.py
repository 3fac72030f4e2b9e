"""The PAC-Bayes bound, in which prior mass takes the place of a model's capacity."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

LOCAL_PRIOR = (
    "The prior is centred on the model's own weights. The bound holds only if those "
    "were chosen without the scored examples."
)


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

    This is Maurer's form of the theorem (arXiv:cs/0411099). kl compares two coins.
    """
    risk = np.clip(risk, 0, 1)
    slack = np.maximum(divergence, 0) + math.log(2 * math.sqrt(examples) / delta)
    low, high = risk, np.ones_like(risk)
    for _ in range(50):
        middle = (low + high) / 2
        kl = rel_entr(risk, middle) + rel_entr(1 - risk, 1 - middle)
        inside = examples * kl <= slack
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return np.where(np.isnan(risk + slack), math.nan, high)
