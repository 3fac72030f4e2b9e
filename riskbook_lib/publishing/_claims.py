"""A chapter's rows of the replication ledger."""

import numpy as np
from numpy.typing import ArrayLike

from riskbook_lib.publishing._text import emit

SOURCES = ("paper", "post")
TESTED = ("replicated", "corrected", "not replicated", "answered", "inconclusive")
VERDICTS = (*TESTED, "not yet run")
# The source and the verdicts of a check on our own code, which tests neither text.
OWN_SOURCE, OWN_VERDICTS = "book", ("passed", "inconclusive")


def claim(
    source: str,
    place: str,
    *,
    says: str,
    found: str,
    verdict: str,
    value: ArrayLike | None = None,
    expected: ArrayLike | None = None,
    tolerance: ArrayLike | None = None,
    within: tuple[ArrayLike, ArrayLike] | None = None,
    stored: bool = False,
    at: str = "",
) -> None:
    """Record what `source` says at `place`, what the run found, and the verdict.

    The verdict stands if every element of `value` is within `tolerance` of `expected`,
    or lies `within=(low, high)`. A miss raises nothing here, as a reader may have
    changed the parameters: it is `riskbook build` that fails. A range with no finite
    side is a miss. Only the verdict "not yet run" may go without a check.

    `stored` marks a row that rests on a stored run. A check of the book's own code has
    the source "book", is "passed" or "inconclusive", and stays out of the tally.
    `at` is the anchor in the chapter to which the row links, such as "rb-FIGURE".
    """
    if source not in (*SOURCES, OWN_SOURCE):
        raise ValueError(
            f"source must be one of {(*SOURCES, OWN_SOURCE)}, not {source!r}"
        )
    verdicts = OWN_VERDICTS if source == OWN_SOURCE else VERDICTS
    if verdict not in verdicts:
        raise ValueError(
            f"For the {source}, verdict must be one of {verdicts}, not {verdict!r}"
        )
    check, miss = [], ""
    if value is not None:
        arrays = np.broadcast_arrays(
            np.asarray(value, float), *_bounds(expected, tolerance, within)
        )
        miss = _miss(*(array.ravel() for array in arrays))
        # Each value with its bounds; as text, since JSON has no infinity.
        check = np.stack(arrays, -1).reshape(-1, 3).astype(str).tolist()
    elif verdict != "not yet run":
        raise ValueError(f"The verdict {verdict!r} needs a check: give its value")
    row = {"source": source, "place": place, "says": says, "found": found}
    row |= {"verdict": verdict, "miss": miss, "at": at}
    mark = {"kind": "claim", **row, "stored": bool(stored), "check": check}
    emit({"text/plain": ""}, mark)


def _bounds(
    expected: ArrayLike | None,
    tolerance: ArrayLike | None,
    within: tuple[ArrayLike, ArrayLike] | None,
) -> tuple[np.ndarray, np.ndarray]:
    if within is not None and expected is None and tolerance is None:
        low, high = within
        return np.asarray(low, float), np.asarray(high, float)
    if within is None and expected is not None and tolerance is not None:
        centre, slack = np.asarray(expected, float), np.asarray(tolerance, float)
        with np.errstate(invalid="ignore"):
            return centre - slack, centre + slack
    raise ValueError("Give either expected and tolerance, or within=(low, high)")


def _miss(values: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> str:
    """Say how the values fail to lie between their bounds, or nothing if they do."""
    if values.size == 0:
        return "there is no value to check"
    if np.any(np.isinf(lows) & np.isinf(highs)):
        return "the tolerance is infinite, so nothing is checked"
    misses = np.flatnonzero(
        ~(np.isfinite(values) & (lows <= values) & (values <= highs))
    )
    if misses.size == 0:
        return ""
    i = misses[0]
    which = f" (element {i}; {misses.size} of {values.size} miss)"
    outside = f"{values[i]:.10g} is outside [{lows[i]:.10g}, {highs[i]:.10g}]"
    return outside + (which if values.size > 1 else "")
