"""Gibbs learning: the weights that fit the data, and their share of the prior."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskbook_lib.networks.landscape import NetworkLandscape
from riskbook_lib.networks.samplers import choice
from riskbook_lib.networks.samplers.layerwise.chains import Layerwise
from riskbook_lib.networks.samplers.layerwise.likelihoods import PerfectFit, Softmax
from riskbook_lib.networks.samplers.layerwise.settings import PERFECT_FIT
from riskbook_lib.networks.target import NetworkTarget, classifier_of
from riskbook_lib.sampling.devices import full_precision, to_numpy
from riskbook_lib.sampling.estimates.bounds import (
    REFUTED,
    dependence,
    pac_bayes,
    refutes,
    require_confidence,
)
from riskbook_lib.sampling.estimates.comparison import Comparison
from riskbook_lib.sampling.estimates.diagnostics import trunks_differ
from riskbook_lib.sampling.estimates.estimate import Estimate
from riskbook_lib.sampling.moves.chains import Choice
from riskbook_lib.sampling.run.annealing import anneal, checked_settings, draws_of
from riskbook_lib.sampling.run.checkpoint import Run
from riskbook_lib.sampling.run.plan import Plan, Settings
from riskbook_lib.sampling.run.schedule import Schedule
from riskbook_lib.sampling.run.stages import Request, Stage

_STEP = 0.5  # of log κ at effort 1, times the spread of the log factor's slope in it
_HARD = 0.3  # that spread, once hardly any example is near a boundary
_MOST_SHARPENING = 1e8  # times the first κ; float32 resolves no finer margin
_MOST_GAP = 0.05  # between the two directions, as a share of log Z


@dataclass(frozen=True, eq=False)
class VersionSpace:
    """The weights that make no error. Made by `version_space`.

    Attributes:
        log_mass: log Z(D), the log of their prior probability.
        draws: one from each chain, as (chains, dim), or what `observe` made of them.
        by_chain: each chain's own log Z(D), forward and in reverse, as (2, chains).
    """

    log_mass: Estimate
    draws: Tensor
    by_chain: np.ndarray
    _examples: int = field(default=0, repr=False)
    _held_out: tuple[np.ndarray, int] | None = field(default=None, repr=False)
    _dependence: str | None = field(default=None, repr=False)

    def risk_bound(self, delta: float = 0.05) -> Estimate:
        """A PAC-Bayes bound on the Gibbs risk: these weights' mean on the population.

        It holds for all but a share `delta` of data sets. `stderr` is its Monte Carlo
        error.
        """
        require_confidence(delta)
        mass = self.log_mass
        bound = float(pac_bayes(0.0, -mass.value, self._examples, delta))
        slope = (1 - bound) / self._examples  # in -log Z
        found = replace(mass, value=bound, stderr=slope * mass.stderr)
        if self._dependence:
            return replace(found, trusted=False, reason=self._dependence)
        if self._held_out:
            risks, count = self._held_out  # of each draw, on so many examples
            mean = risks.mean(), risks.std(ddof=1) / math.sqrt(len(risks))
            if refutes(mean, count, (found.value, found.stderr)):
                return replace(found, trusted=False, reason=REFUTED)
        return found


def version_space(
    landscape: NetworkLandscape,
    *,
    seed: int = 0,
    effort: float = 1.0,
    chains: int | None = None,
    observe: Callable[[Tensor], Tensor] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    executor: Executor | None = None,
) -> VersionSpace:
    """Draw networks that get every example right, and measure how rare they are.

    Chains go from the prior to a perfect fit, and back as a check. The landscape needs
    the 0-1 loss, and a model that ends in nn.Linear. The other arguments are those of
    `sample`.

    Raises:
        ValueError: if the chains find no such weights.
    """
    target = classifier_of(landscape, "sample with beta=inf, and a curve's log_mass(0)")
    settings = checked_settings(target, seed, effort, chains, observe=observe)
    count = len(target.scorer.examples.y)
    schedule = _Sharpening(settings.effort, count)
    run = anneal(target, schedule, settings, checkpoint, executor)
    # At κ = 0 every answer is equally likely.
    start = -count * math.log(target.scorer.output_shape[0])
    prior, runs = run.stages[0], _forward_and_reverse(run.stages)
    by_chain = start + _integrals(prior, runs)
    [draws] = draws_of(run, target, settings, observe)
    log_mass = _pooled(by_chain, _trunk_lags(runs))
    doubts = _held_out(target, run), dependence(target.describe())
    return VersionSpace(log_mass, draws, by_chain, count, *doubts)


@torch.no_grad()
def _held_out(target: NetworkTarget, run: Run) -> tuple[np.ndarray, int] | None:
    if target.scorer.holdout is None or run.draws is None:
        return None
    with full_precision(target.device):
        risks = target.holdout_risk(torch.tensor(run.draws[:, 0], device=target.device))
    return to_numpy(risks), len(target.scorer.holdout.y)


@dataclass(frozen=True)
class _Sharpening(Schedule):
    """Raises the softmax's κ until every chain fits, draws, and lowers κ again."""

    effort: float
    examples: int

    @property
    def arguments(self) -> dict[str, Any]:
        return {"method": "version_space"}

    def candidates(self, target: Any, settings: Settings) -> Iterator[Choice]:
        # Effort goes into the number of stages alone.
        usual = choice.layerwise(target.scorer, replace(settings, effort=1.0))
        assert isinstance(usual.sampler, Layerwise)
        sweep = replace(PERFECT_FIT, rounds=1 + usual.sampler.joint)
        yield usual._replace(
            sampler=replace(usual.sampler, sweep=sweep, directions=None),
            plan=replace(usual.plan, sweeps=1, burn_in=0, costly=True),
        )

    def after(self, stages: list[Stage], plan: Plan) -> Request | None:
        if not stages:
            return Request(Softmax(0.0))
        prior, last = stages[0], stages[-1]
        speed = max(math.sqrt(prior.records["score_variance"].mean()), 1e-12)
        steering = speed, self.examples * float(1 - last.risks[-1].mean())
        if ahead := _still_to_reverse(stages):
            return Request(Softmax(ahead[-1], *steering), heating=True)
        if last.heating:
            return None
        if last.beta and self._fits(last, first=stages[1].beta):
            perfect = PerfectFit(last.beta, *steering)
            return Request(perfect, length=PERFECT_FIT.trunk_every, keep=1)
        return Request(Softmax(self._sharper(stages), *steering))

    def status(self, last: Stage) -> str:
        run = "reverse" if last.heating else "forward"
        return f"{run} run, κ={last.beta:.4g}, risk {last.risks[-1].mean():.3f}"

    def work_left(self, stages: list[Stage], plan: Plan) -> float | None:
        return len(_still_to_reverse(stages)) or None

    def _fits(self, stage: Stage, first: float) -> bool:
        hard = stage.beta * _spread(stage) < _HARD and stage.beta > 100 * first
        return hard and not stage.risks[-1].any()

    def _sharper(self, stages: list[Stage]) -> float:
        step, last = _STEP / self.effort, stages[-1]
        if last.beta == 0:
            return min(step, _STEP) / max(_spread(last), 1e-6)
        # In equilibrium no example's rate is far above 1, unless it cannot be fitted.
        hopeless = last.beta * _spread(last) > 5 * math.sqrt(self.examples) + 10
        if hopeless or last.beta > _MOST_SHARPENING * stages[1].beta:
            raise ValueError(
                "Some chains found no perfect fit: they stopped at a mean risk of "
                f"{last.risks[-1].mean():.3g}. The model may be too small for these "
                "examples; use fewer, or raise effort."
            )
        # From the stage before, so that no samples choose their own weight.
        width = stages[-2].beta * _spread(stages[-2])
        return last.beta * math.exp(step / max(width, 2.0))


def _spread(stage: Stage) -> float:
    """Of the log factor's slope in κ, if the examples' terms were independent."""
    return math.sqrt(stage.records["squared_slope"][-1].mean())


def _still_to_reverse(stages: list[Stage]) -> list[float]:
    """The κ that the reverse run has yet to visit; none before the draws are made."""
    forward = [stage.beta for stage in stages[1:] if not stage.heating]
    if len(forward) < 2 or forward[-1] != forward[-2]:
        return []
    return forward[: len(forward) - 1 - sum(stage.heating for stage in stages)]


def _forward_and_reverse(stages: list[Stage]) -> list[list[Stage]]:
    """Each run's stages, in order of κ."""
    count = sum(stage.heating for stage in stages)
    return [stages[1 : count + 1], stages[: -count - 1 : -1]]


def _trunk_lags(runs: list[list[Stage]]) -> bool:
    if "trunk" not in runs[0][0].records:
        return False
    values = np.array([[stage.records["trunk"][-1] for stage in run] for run in runs])
    return trunks_differ(*values - values.mean((0, 2), keepdims=True))


def _integrals(prior: Stage, runs: list[list[Stage]]) -> np.ndarray:
    """Thermodynamic integration of the slope over κ, as (runs, chains)."""
    sharpness = np.array([stage.beta for stage in runs[0]])
    # The first half of a stage is its burn-in.
    records = [[stage.records["slope"] for stage in run] for run in runs]
    slopes = np.array([[s[len(s) // 2 :].mean(0) for s in run] for run in records])
    first = sharpness[0] * (prior.records["slope"].mean(0) + slopes[:, 0]) / 2
    rates = slopes * sharpness[:, None]  # slopes in log κ
    return np.asarray(first + np.trapezoid(rates, np.log(sharpness), axis=1))


def _pooled(by_chain: np.ndarray, trunk_lags: bool = False) -> Estimate:
    """Lag makes the forward run too low and the reverse too high: take the middle."""
    runs = Comparison.of_chains(*by_chain)
    # The reverse run starts where the forward run ended, so a trunk that stopped moving
    # leaves both too low. Chains then keep their own values, whose log mean exp lies
    # above their mean by half their variance.
    memory = max(float(np.cov(by_chain)[0, 1]), 0) / 2
    reason = None
    if runs.differ(2, harmless=_MOST_GAP * abs(runs.value)):
        gap = abs(runs.gap)
        reason = f"The forward and reverse runs differ by {gap:.2g}. Raise effort."
    elif trunk_lags or memory > 2 * runs.stderr:
        reason = "The trunk lags, so both runs may be too low. Raise effort."
    return Estimate(runs.value, math.hypot(runs.stderr, memory), reason is None, reason)
