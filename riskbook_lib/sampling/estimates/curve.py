"""The risk-entropy curve, and everything that is read off it."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, xlog1py

from riskbook_lib.sampling import forbidden
from riskbook_lib.sampling.estimates import storage
from riskbook_lib.sampling.estimates.bounds import (
    REFUTED,
    dependence,
    pac_bayes,
    refutes,
    require_confidence,
)
from riskbook_lib.sampling.estimates.diagnostics import diagnose, measure, vet_controls
from riskbook_lib.sampling.estimates.entropy import Entropy, bin_edges, grid_step
from riskbook_lib.sampling.estimates.estimate import (
    Estimate,
    Point,
    elementwise,
    unknown,
)
from riskbook_lib.sampling.estimates.mbar import Density, Fit, tilt
from riskbook_lib.sampling.run.stages import Stage

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_HEAVY_TAIL = 0.7  # Pareto's k; beyond it a mean settles too slowly to be of use
_MOST_DRIFT = 1.75  # of β² Var(R) as β doubles; far from any minimum it is 4


class Curve:
    """How much prior mass has each risk. Made by `risk_entropy` or `load`.

    Each estimate takes a number or an array and returns an `Estimate`. A forbidden
    region counts as prior mass, and has no weight at any β above 0.

    Attributes:
        betas: the inverse temperatures that were sampled.
        beta_trusted: the largest of them below the first failed check.
        info: the run's settings, hardware and time.
    """

    def __init__(self, stages: list[Stage], info: dict[str, Any]) -> None:
        self.info, self._stages = info, stages
        stages = vet_controls(stages, promised=bool(info.get("smooth")))
        self._density = Density(stages)
        self._checks = diagnose(stages, self._density)
        self._only_penalty = forbidden.only_penalty(stages)
        if fault := self._only_penalty:
            self._checks = replace(self._checks, beta_trusted=0.0, fault=fault)
        self._allowed = forbidden.allowed_share(stages)
        penalties = [stage.penalty for stage in stages if stage.forbidden]
        self._penalty = min(penalties, default=None)
        self._step = info.get("resolution") or grid_step(self._density.ordered)
        self.betas = self._density.betas.copy()
        self.beta_trusted = self._checks.beta_trusted
        # Stages out of equilibrium bend the whole fit, so trusted answers omit them.
        self._sound = self._density
        if self._checks.fault:
            self._sound = Density([s for s in stages if s.beta <= self.beta_trusted])
        self._edges = bin_edges(self._density, self._step)
        self._entropies = {
            density: Entropy(density, self._checks, self._step, self._edges)
            for density in (self._sound, self._density)
        }

    def __repr__(self) -> str:
        return (
            f"<Curve: {len(self._density.ordered):,} samples to "
            f"β = {self.betas[-1]:.4g}, trusted to β = {self.beta_trusted:.4g}>"
        )

    def log_partition(self, beta: ArrayLike) -> Estimate:
        """log Z(β) = log E_prior exp(-βR)."""

        def read(density: Density, fit: Fit, b: float) -> np.ndarray:
            shifted = logsumexp(fit.log_mass - b * density.excess, axis=1)
            return np.asarray(shifted - b * density.floor)

        def one(b: float) -> Point:
            if b == 0:  # the whole prior, forbidden or not
                return 0.0, 0.0, None
            return self._of_whole_prior(self._at(b, read))

        return elementwise("beta", beta, one)

    def boltzmann_risk(self, beta: ArrayLike) -> Estimate:
        """The mean risk under prior × exp(-βR)."""
        return self._mean(
            beta, lambda density, fit, b: density.floor + density.mean_excess(fit, b)
        )

    def holdout_risk(self, beta: ArrayLike) -> Estimate:
        """The mean risk on the held-out examples under prior × exp(-βR)."""
        if self._stages[0].holdout is None:
            raise ValueError(
                "This run had no held-out data. Pass holdout=(x, y) to "
                "NetworkLandscape and run it again."
            )
        return self._mean(beta, Density.holdout_mean)

    def learning_coefficient(self, beta: ArrayLike) -> Estimate:
        """β² Var(R), which tends to λ as β grows. Look at it against β.

        It is not trusted while it is far from level, or above half the dimension.
        """

        def read(density: Density, fit: Fit, b: float) -> np.ndarray:
            energy = b * density.excess
            shares = tilt(fit.log_mass, -energy)
            deviations = energy - (shares @ energy)[:, None]
            return np.asarray((shares * deviations**2).sum(1))

        def one(b: float) -> Point:
            value, error, reason = self._at(b, read)
            warmer = self._at(b / 2, read)[0]
            if self._step:
                reason = (
                    "This risk moves in steps, as a 0-1 risk on a finite sample does, "
                    "so β² Var(R) does not tend to λ. Use a smooth loss."
                )
            elif b == 0 or not _is_level(warmer, value):
                reason = reason or (
                    "β² Var(R) is still far from level, so it is not yet λ. Ask at a "
                    "larger β."
                )
            elif value - 3 * error > self.info.get("dim", math.inf) / 2:
                reason = reason or (
                    "β² Var(R) is above half the dimension, which no smooth minimum "
                    "allows. Ask at a larger β; if it stays level, the minimum lies at "
                    "a kink or on an edge."
                )
            return value, error, reason

        return elementwise("beta", beta, one)

    def annealed_risk(self, m: ArrayLike) -> Estimate:
        """The mean risk under prior × (1 - R)^m. Needs beta_max near m / (1 - R)."""
        self._require_unit_risks("The annealed risk")

        def one(density: Density, count: float) -> Point:
            factor = xlog1py(count, -np.minimum(density.levels, 1))
            risk, error, reason = measure(
                density, lambda fit: tilt(fit.log_mass, factor) @ density.levels
            )
            beta = count / (1 - risk) if risk < 1 else math.inf
            if beta > self.betas[-1]:
                return unknown(
                    f"The annealed risk needs beta_max of m / (1 - R), and the run "
                    f"stopped at {self.betas[-1]:.4g}. Raise beta_max."
                )
            return risk, error, self._fault_at(beta) or reason

        return elementwise("m", m, self._soundest(one))

    def risk_bound(
        self, beta: ArrayLike, delta: float = 0.05, *, examples: int | None = None
    ) -> Estimate:
        """A PAC-Bayes bound on the mean risk that draws at β have on the population.

        It holds at every β at once, for all but a share `delta` of data sets. `stderr`
        is its Monte Carlo error. A `Landscape`'s risk must be the mean of a loss in
        [0, 1] over so many `examples`.
        """
        require_confidence(delta)
        count = self.info.get("examples") if examples is None else examples
        if not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(
                "examples must be the number of examples over which the risk is a "
                f"mean, not {count!r}."
            )
        if (loss := self.info.get("loss")) in ("cross-entropy", "squared-error"):
            raise ValueError(
                f"The bound needs a loss in [0, 1], not {loss}. Use zero-one."
            )
        self._require_unit_risks("The bound")

        def read(density: Density, fit: Fit, b: float) -> np.ndarray:
            excess = density.mean_excess(fit, b)
            log_z = logsumexp(fit.log_mass - b * density.excess, axis=1)
            risk, divergence = density.floor + excess, -b * excess - log_z
            return pac_bayes(risk, divergence, int(count), delta)

        def is_refuted(b: float) -> bool:
            held_out, bound = self._at(b, Density.holdout_mean), self._at(b, read)
            return refutes(held_out[:2], self.info["held_out"], bound[:2])

        refutation = None  # the bound holds at every β, or at none
        if self.info.get("held_out") and any(map(is_refuted, self._sound.betas)):
            refutation = REFUTED

        def one(b: float) -> Point:
            value, error, reason = self._at(b, read)
            return value, error, reason or dependence(self.info) or refutation

        return elementwise("beta", beta, one)

    def log_mass(self, r: ArrayLike) -> Estimate:
        """log P(R ≤ r) under the prior."""
        return self._by_risk(r, Entropy.log_mass, at_infinity=(0.0, 0.0, None))

    def entropy(self, r: ArrayLike) -> Estimate:
        """s(r) = log ρ(r), normalised.

        For a risk that moves in steps it is log(mass / width) of the bin that holds r;
        see `bin_edges`.
        """
        return self._by_risk(r, Entropy.log_density)

    @property
    def bin_edges(self) -> np.ndarray | None:
        """The bins of `entropy` for a risk that moves in steps, and otherwise None.

        Each holds the same number of steps k/n; its edges fall halfway between two.
        """
        return None if self._edges is None else self._edges.copy()

    @property
    def bin_centres(self) -> np.ndarray | None:
        """The middle of each bin between `bin_edges`, or None if there are none."""
        edges = self._edges
        return None if edges is None else (edges[1:] + edges[:-1]) / 2

    def plot(self, ax: "Axes | None" = None, label: str | None = None) -> "Axes":
        """Draw s(r) with a band of two errors; open circles are not trusted."""
        from riskbook_lib.sampling.estimates.plotting import plot_entropy

        if (risks := self.bin_centres) is None:
            risks = np.quantile(self._density.levels, np.linspace(0.01, 0.99, 120))
        return plot_entropy(risks, self.entropy(risks), ax, label)

    def plot_diagnostics(self) -> "Figure":
        """Draw each check against β, with the level at which it fails."""
        from riskbook_lib.sampling.estimates.plotting import plot_diagnostics

        return plot_diagnostics(self._checks, self.betas)

    def save(self, path: str | PathLike[str]) -> None:
        """Write every sample to an .npz file, for `load`."""
        storage.write(path, self._stages, self.info)

    def _require_unit_risks(self, what: str) -> None:
        low, high = self._density.floor, self._penalty or self._density.ordered[-1]
        if low < 0 or high > 1:
            raise ValueError(
                f"{what} needs risks in [0, 1], but these run from {low:.3g} to "
                f"{high:.3g}. Use a 0-1 loss."
            )

    def _fault_at(self, beta: float) -> str | None:
        return self._checks.fault if beta > self.beta_trusted else None

    def _soundest(
        self, read: Callable[[Density, float], Point]
    ) -> Callable[[float], Point]:
        """Answers from the trusted temperatures, or else untrusted ones from all."""

        def one(question: float) -> Point:
            point = read(self._sound, question)
            if point[2] is None or self._sound is self._density:
                return point
            value, error, reason = read(self._density, question)
            return value, error, reason or point[2]

        return one

    def _of_whole_prior(self, log_mass: Point) -> Point:
        """The samples know only the allowed region, so multiply by its mass."""
        (value, error, reason), (log_share, share_error) = log_mass, self._allowed
        return value + log_share, math.hypot(error, share_error), reason

    def _by_risk(
        self,
        r: ArrayLike,
        read: Callable[[Entropy, float], Point],
        at_infinity: Point | None = None,
    ) -> Estimate:
        allowed = self._soundest(lambda density, x: read(self._entropies[density], x))

        def one(risk: float) -> Point:
            if self._penalty is None or risk < self._penalty:
                value, error, reason = self._of_whole_prior(allowed(risk))
                return value, error, self._only_penalty or reason
            if at_infinity and risk == math.inf:
                return at_infinity
            return unknown(
                f"Risks from {self._penalty:.4g} up are forbidden, and were only "
                "counted. Ask about a lower risk."
            )

        return elementwise("r", r, one, signed=True)

    def _mean(
        self, beta: ArrayLike, read: Callable[[Density, Fit, float], np.ndarray]
    ) -> Estimate:
        def one(b: float) -> Point:
            value, error, reason = self._at(b, read)
            if not (reason or self._step) and self._sound.tail_index(b) > _HEAVY_TAIL:
                reason = (
                    "The risk has so heavy a tail that a few samples decide its mean. "
                    "Ask at a larger β."
                )
            return value, error, reason

        return elementwise("beta", beta, one)

    def _at(self, b: float, read: Callable[[Density, Fit, float], np.ndarray]) -> Point:
        if b > self.betas[-1] * (1 + 1e-12):
            limit = "time_limit" if b <= self.info.get("beta_max", 0) else "beta_max"
            return unknown(
                f"The run stopped at β = {self.betas[-1]:.4g}. Raise {limit}."
            )
        if self._penalty and forbidden.penalty_counts(self._penalty, b):
            return unknown(
                f"At so small a β the forbidden region, of risk {self._penalty:.4g}, "
                "has weight too. Ask at a larger β."
            )
        b = min(b, self.betas[-1])
        density = self._sound if b <= self.beta_trusted else self._density
        value, error, reason = measure(density, lambda fit: read(density, fit, b))
        return value, error, self._fault_at(b) or reason


def _is_level(warmer: float, colder: float) -> bool:
    """Of β² Var(R) as β doubles. Where λ is 0 it falls for ever, hence the margin."""
    return colder <= _MOST_DRIFT * warmer and warmer <= _MOST_DRIFT * colder + 0.05


def load(path: str | PathLike[str]) -> Curve:
    """Read a curve that `Curve.save` wrote. Nothing is unpickled."""
    return Curve(*storage.read(path))
