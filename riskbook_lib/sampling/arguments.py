"""Checks of the numbers that users pass."""

import math
from numbers import Integral, Real
from typing import Any


def whole_number(name: str, value: Any, least: int, below: int = 2**63) -> int:
    if not isinstance(value, Integral) or not least <= int(value) < below:
        raise ValueError(
            f"{name} must be a whole number from {least} up, not {value!r}."
        )
    return int(value)


def positive_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive, finite number, not {value!r}.")
    return float(value)
