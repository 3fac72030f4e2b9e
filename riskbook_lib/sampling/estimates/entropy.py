"""The estimates that are functions of the risk: prior mass below it, density at it."""

import math
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from riskbook_lib.sampling.estimates.diagnostics import Diagnostics, measure
from riskbook_lib.sampling.estimates.estimate import Point, unknown
from riskbook_lib.sampling.estimates.mbar import Density, Fit, tilt

_LEAST_SAMPLES = 20
_LEAST_REACH = 0.05  # share of the coldest trusted distribution at or below a risk
_MOST_BINS = 100

_TOO_HIGH = "No draw from the prior had so high a risk. Raise effort."
_SPARSE = "Too few samples lie at this risk. Raise effort."
_ATOM = "The risk takes this very value too often to have a density. Use log_mass."


def grid_step(ordered: np.ndarray) -> float | None:
    """The spacing of the grid on which these sorted risks lie, if they lie on one."""
    gaps = np.diff(ordered)
    gaps = gaps[gaps > 1e-6 * (ordered[-1] - ordered[0])]  # more than rounding apart
    if not 0 < len(gaps) < len(ordered) / _LEAST_SAMPLES:
        return None
    steps = gaps / gaps.min()
    if np.abs(steps - steps.round()).max() > 0.01:
        return None
    return float(gaps.sum() / steps.round().sum())


def bin_edges(density: Density, step: float | None) -> np.ndarray | None:
    """Bins of equally many steps that cover the samples; None for a smooth risk."""
    if not step:
        return None
    low, high = density.floor, density.ordered[-1]
    width = math.ceil(max(1.0, high - low) / step / _MOST_BINS - 1e-3)
    first, last = (round(end / step) // width for end in (low, high))
    offset = low - round(low / step) * step
    return np.asarray(offset + (np.arange(first, last + 2) * width - 0.5) * step)


class Entropy:
    """Reads one risk at a time. `step` is the spacing of a risk that moves in steps."""

    def __init__(
        self,
        density: Density,
        checks: Diagnostics,
        step: float | None,
        edges: np.ndarray | None,
    ) -> None:
        self._density, self._checks, self._step = density, checks, step
        self._edges = edges
        self._too_low = (
            "The run has too few samples at this risk; its lowest is "
            f"{density.floor:.4g}. Raise beta_max."
        )

    def log_mass(self, risk: float) -> Point:
        top = self._rank(risk)
        if top == 0:
            return unknown(self._too_low)
        value, error, reason = self._mass_between(0, top)
        # Near mass 1 no sample may lie above r, although a few were due.
        error = math.hypot(error, 2 / self._density.prior_draws)
        return value, error, self._depth_fault(top) or reason

    def log_density(self, risk: float) -> Point:
        edges = self._edges
        return self._smooth(risk) if edges is None else self._binned(risk, edges)

    def _rank(self, risk: float) -> int:
        """How many samples have at most this risk."""
        slack = 1e-3 * (self._step or 0)  # k/n may have been rounded either way
        return int(np.searchsorted(self._density.ordered, risk + slack, "right"))

    @cached_property
    def _running_weight(self) -> np.ndarray:
        """A running sum of each sample's weight relative to that of its level."""
        density = self._density
        by_level = density.both.log_weight[0]
        own = np.interp(density.ordered - density.floor, density.excess, by_level)
        relative = own - np.repeat(by_level, np.diff(density.below))
        # Only a level that spans a gap between two phases reaches the clip.
        return np.append(0, np.exp(relative.clip(max=10)).cumsum())

    def _mass_between(self, bottom: int, top: int) -> Point:
        """The log prior mass of the samples with these ranks."""
        below, running = self._density.below, self._running_weight
        inside = np.diff(running[below.clip(bottom, top)]) / np.diff(below)
        whole = np.diff(running[below]) / np.diff(below)

        def read(fit: Fit) -> np.ndarray:
            part = logsumexp(fit.log_mass + np.log(inside), axis=1)
            return np.asarray(part - np.log(np.exp(fit.log_mass) @ whole))

        return measure(self._density, read)

    def _depth_fault(self, rank: int) -> str | None:
        """Why the risk of this rank is too deep for the trusted temperatures."""
        density = self._density
        factor = -self._checks.beta_trusted * density.excess
        shares = tilt(density.both.log_mass[0], factor)
        reach = np.interp(rank, density.below, np.append(0, shares.cumsum()))
        if reach < _LEAST_REACH or rank < _LEAST_SAMPLES:
            return self._checks.fault or self._too_low
        return None

    def _binned(self, risk: float, edges: np.ndarray) -> Point:
        index = int(np.searchsorted(edges, risk))
        if not 0 < index < len(edges):
            return unknown(self._too_low if index == 0 else _TOO_HIGH)
        bottom, top = self._rank(edges[index - 1]), self._rank(edges[index])
        if top == bottom:
            return unknown(_SPARSE)
        value, error, reason = self._mass_between(bottom, top)
        sparse = _SPARSE if top - bottom < _LEAST_SAMPLES else None
        value -= math.log(edges[1] - edges[0])
        return value, error, self._depth_fault(top) or sparse or reason

    def _smooth(self, risk: float) -> Point:
        """ρ(r) is the density of all samples, which is smooth, times their weight."""
        density, rank = self._density, self._rank(risk)
        ordered = density.ordered
        room = min(rank, len(ordered) - rank)
        if rank - np.searchsorted(ordered, risk) > density.prior_draws / 10:
            return unknown(_ATOM)
        if room < 4:
            return unknown(self._too_low if rank < 4 else _TOO_HIGH)
        # The window grows more slowly than the sample, so bias stays below noise.
        reach = int(min(room, len(ordered) / len(density.betas)) ** 0.7)
        half = min(risk - ordered[rank - reach], ordered[rank + reach - 1] - risk)
        if half <= 1e-12 * abs(risk):
            return unknown(_ATOM)
        bottom, top = self._rank(risk - half), self._rank(risk + half)
        inside = density.count_by_label(bottom, top)
        places = np.arange(len(density.excess))
        place = np.interp(risk - density.floor, density.excess, places)
        blend = np.maximum(1 - np.abs(places - place), 0)

        def read(fit: Fit) -> np.ndarray:
            log_crowding = np.log(fit.members @ inside / (2 * half))
            return np.asarray(log_crowding + fit.log_weight @ blend)

        value, error, reason = measure(density, read)
        # A few groups can agree by luck, but no count is steadier than Poisson's.
        error = max(error, 1 / math.sqrt(max(top - bottom, 1)))
        sparse = _SPARSE if top - bottom < _LEAST_SAMPLES else None
        return value, error, self._depth_fault(rank) or sparse or reason
