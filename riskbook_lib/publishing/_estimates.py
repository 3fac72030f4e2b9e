"""An Estimate in a figure, a table or a claim, always with its error."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, ndtr, ndtri

from riskbook_lib.sampling.estimates.comparison import student
from riskbook_lib.sampling.estimates.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from riskbook_lib.sampling.estimates.curve import Curve


class _Mean(NamedTuple):
    value: Any
    stderr: Any


def mean_with_error(values: ArrayLike, axis: int = -1) -> _Mean:
    """The `value` and `stderr` of the mean of independent values along `axis`.

    As in an Estimate, Student's factor widens the error, so that value ± 2 stderr is a
    95% interval however few the values are. A single value has an error of NaN.
    """
    array = np.asarray(values, float)
    if (count := array.shape[axis]) < 2:
        return _Mean(array.mean(axis), array.mean(axis) * np.nan)
    error = array.std(axis, ddof=1) / np.sqrt(count)
    return _Mean(array.mean(axis), error * student(2, count) / 2)


def variance_interval(
    values: np.ndarray, noise: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A 95% interval for the variance along axis 0, less the values' own `noise`.

    It spans the χ² interval, which assumes a normal distribution, and the bootstrap's,
    which is too narrow for few values. `noise` holds a variance for each value.
    """
    count, tails = len(values), [0.025, 0.975]
    squares = (count - 1) * values.var(0, ddof=1)
    normal = [squares / chdtri(count - 1, tail) - noise.mean(0) for tail in tails]
    picks = rng.integers(count, size=(2000, count))
    resampled = values[picks].var(1, ddof=1) - noise[picks].mean(1)
    limits = np.concatenate([normal, np.quantile(resampled, tails, axis=0)])
    return np.array([limits.min(0), limits.max(0)]).clip(min=0)


def mostly_trusted(verdicts: ArrayLike) -> bool:
    """Whether to trust a mean over these runs: four in five must have passed."""
    return bool(np.asarray(verdicts).mean() >= 0.8)


def dots(
    ax: "Axes", x: ArrayLike, estimates: Iterable[Estimate], label: str, **look: Any
) -> None:
    """Markers with bars of two standard errors, open where they are not trusted."""
    rows = [(each.value, 2 * each.stderr, not each.trusted) for each in estimates]
    y, bars, doubted = np.transpose(rows)
    ax.errorbar(x, y, bars, label=label, **look)
    if doubted.any():
        look |= {"ls": "", "mfc": "white", "zorder": 3}
        points = np.compress(doubted, [x, y], axis=1)
        ax.plot(*points, label=f"_{label}, not trusted", **look)


def band(
    ax: "Axes", x: np.ndarray, estimate: Estimate, colour: str, label: str | None = None
) -> None:
    """A line in a band of two standard errors where trusted, or else open circles."""
    from riskbook_lib.sampling.estimates.plotting import plot_estimate

    plot_estimate(ax, x, estimate, key=False, color=colour, label=label)


def plus_minus(estimate: Estimate | _Mean, digits: int = 3) -> str:
    """One value and its error as text, which says so if it is not trusted."""
    if np.isnan(estimate.value):
        return "out of reach"
    text = f"{estimate.value:z.{digits}f} ± {estimate.stderr:.{digits}f}"
    doubted = isinstance(estimate, Estimate) and not estimate.trusted
    return text.replace("-", "−") + (" (not trusted)" if doubted else "")


def margin_of_error(
    error: ArrayLike | Estimate, count: "int | Curve", comparisons: int | None = None
) -> np.ndarray:
    """A tolerance that chance exceeds as rarely as four known standard deviations.

    That is once in 16,000 runs. An error that was itself measured calls for a quantile
    of Student's t. For a difference, combine the two sides' margins with `np.hypot`.

    Args:
        error: a standard error, an array of them, or an Estimate.
        count: how many independent values or chains the error was measured from, or
            the Curve that gave the Estimate. With one, the margin is NaN.
        comparisons: how many values share that chance. The default is those in `error`.
    """
    groups = count if isinstance(count, int | np.integer) else count._density.groups
    if isinstance(error, Estimate):  # already widened, but only for a 95% interval
        error = error.stderr / (student(2, groups) / 2)
    comparisons = np.size(error) if comparisons is None else comparisons
    if min(groups, comparisons) < 1:
        raise ValueError(
            f"count and comparisons must be 1 or more, not {groups} and {comparisons}."
        )
    return np.asarray(error) * student(-ndtri(ndtr(-4) / comparisons), groups)
