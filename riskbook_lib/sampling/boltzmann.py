"""The two ways to sample prior × exp(-βR): for the whole curve, and for draws."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from itertools import pairwise
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor

from riskbook_lib._warnings import warn
from riskbook_lib.sampling.arguments import positive_number, seconds_of, whole_number
from riskbook_lib.sampling.devices import full_precision, to_numpy
from riskbook_lib.sampling.estimates import mixing
from riskbook_lib.sampling.estimates.curve import Curve
from riskbook_lib.sampling.estimates.diagnostics import (
    frozen_trunk_fault,
    missed_fault,
    mixing_fault,
    mode_fault,
)
from riskbook_lib.sampling.forbidden import allowed_share, only_penalty, redraw
from riskbook_lib.sampling.run.annealing import anneal, checked_settings, draws_of
from riskbook_lib.sampling.run.checkpoint import Run
from riskbook_lib.sampling.run.plan import Settings
from riskbook_lib.sampling.run.schedule import Draws, RoundTrip
from riskbook_lib.sampling.run.stages import Stage
from riskbook_lib.sampling.target import BaseLandscape, Target, target_of

_MOST_CHAINS_JUDGED = 64


def risk_entropy(
    landscape: BaseLandscape,
    beta_max: float,
    *,
    seed: int = 0,
    effort: float = 1.0,
    chains: int | None = None,
    kernel: str = "auto",
    best_known: Any = None,
    checkpoint: str | PathLike[str] | None = None,
    executor: Executor | None = None,
    time_limit: float | None = None,
) -> Curve:
    """Measure the distribution of risk under the prior, as deep as `beta_max` sees.

    Chains cool from β = 0 to `beta_max` and then heat back. Lag biases the two runs in
    opposite directions, so their agreement is evidence of equilibrium.

    Args:
        landscape: a Landscape or a NetworkLandscape.
        beta_max: the largest inverse temperature.
        seed: fixes the result for one release, device and thread count.
        effort: scales the cost. Errors fall as its square root.
        chains: how many to run. The default suits the landscape and its device.
        kernel: "auto", "metropolis", "pcn" or "hmc"; for networks also "minibatch".
        best_known: low-risk weights (or a trained model) to heat from. It reveals a
            narrow basin that cooling would miss. Networks train their own.
        checkpoint: a file that keeps the run's progress. If the run is stopped, the
            same call carries on from there and gives the same numbers. With a larger
            `beta_max` it goes on to the new temperatures.
        executor: a `concurrent.futures.Executor` or a Dask `Client`, whose workers
            share the chains. It changes no number, given equal thread counts.
        time_limit: in seconds. Cooling stops in time to heat back, so the curve may end
            short of `beta_max`. With a checkpoint, the same call then goes further.
    """
    beta_max = positive_number("beta_max", beta_max)
    seconds = seconds_of(time_limit)
    target = target_of(landscape)
    settings = checked_settings(
        target, seed, effort, chains, kernel, best_known=best_known
    )
    restarts = target.trains or best_known is not None
    schedule = RoundTrip(beta_max, target.dim, restarts)
    run = anneal(target, schedule, settings, checkpoint, executor, seconds)
    info = target.describe() | {
        "beta_max": beta_max,
        "seed": settings.seed,
        "effort": settings.effort,
        "kernel": kernel,
        "best_known": best_known is not None,
        "sampler": run.sampler,
        "sampler_reason": run.reason,
        "chains": run.plan.chains,
        "populations": run.plan.populations,
        "hardware": "; ".join(sorted(run.hardware)),
        "path": {part: "; ".join(each) for part, each in sorted(run.path.items())},
        "seconds": run.seconds,
        "cpu_seconds": run.cpu_seconds,
        "versions": run.versions,
    }
    return Curve(run.stages, info)


def sample(
    landscape: BaseLandscape,
    beta: float,
    *,
    seed: int = 0,
    effort: float = 1.0,
    chains: int | None = None,
    draws: int | None = None,
    kernel: str = "auto",
    observe: Callable[[Tensor], Tensor] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    executor: Executor | None = None,
) -> Tensor:
    """Draws from prior × exp(-βR), one from each chain, as a tensor (chains, dim).

    With `draws`, each chain gives that many, a sweep apart, as (chains, draws, dim).
    β = inf is Gibbs learning: draws from the prior restricted to zero risk. With
    `observe`, each (chains, dim) of weights is replaced by `observe(weights)`. A
    RuntimeWarning says when the chains have not mixed: from 20 draws on, also by R-hat
    and the effective sample size, of the weights or of a network's losses. The
    other arguments are those of `risk_entropy`.
    """
    if not isinstance(beta, Real) or not float(beta) >= 0:
        raise ValueError(f"beta must be zero or more, not {beta!r}.")
    count = 1 if draws is None else whole_number("draws", draws, 1)
    target = target_of(landscape)
    settings = checked_settings(
        target, seed, effort, chains, kernel, fewest_chains=1, observe=observe
    )
    schedule = Draws(float(beta), target.dim, count)
    run = anneal(target, schedule, settings, checkpoint, executor)
    last = run.stages[-1]
    if math.isinf(beta) and last.risks[-1].any():
        raise ValueError(
            "beta=inf asks for weights of zero risk, but the chains stopped at a mean "
            f"risk of {last.risks[-1].mean():.3g}. Use a finite beta, or more effort."
        )
    if not beta:  # the draws are exact
        _add_prior_draws(run, target, settings, count)
    elif fault := _fault(run.stages):
        warn(f"These draws may be biased: {fault}", RuntimeWarning)
    elif fault := _mixing_fault(run, target):
        warn(fault, RuntimeWarning)
    kept = draws_of(run, target, settings, observe)
    return kept[0] if draws is None else torch.stack(kept, 1)


@torch.no_grad()
def _add_prior_draws(run: Run, target: Target, settings: Settings, count: int) -> None:
    """They need no chains, and the risk only if it could forbid some weights."""
    assert run.draws is not None
    chains, made, dim = run.draws.shape
    if made == count:
        return
    generator = torch.Generator(target.device).manual_seed(
        settings.seed_of(run.plan.populations)
    )
    fresh = target.prior_draws(chains * (count - made), generator)
    if (ceiling := Draws(0.0, dim).ceiling(run.stages, run.plan)) is not None:
        for batch in fresh.split(max(chains, 1024)):
            if (risks := to_numpy(target.risk(batch))[None]).max() >= ceiling:
                redraw(target, risks, batch, ceiling, generator)
    run.draws = np.hstack([run.draws, fresh.view(chains, -1, dim).cpu().numpy()])


@torch.no_grad()
def _mixing_fault(run: Run, target: Target) -> str | None:
    assert run.draws is not None
    if run.draws.shape[1] < mixing.FEWEST_DRAWS:
        return None
    positions = torch.from_numpy(run.draws[:_MOST_CHAINS_JUDGED]).to(target.device)
    with full_precision(target.device):
        values = [to_numpy(target.identified(chain)) for chain in positions]
    return mixing.unmixed(np.stack(values))


def _fault(stages: list[Stage]) -> str | None:
    """What the checks find at the last temperature, in its longest stages."""
    here = [stage for stage in stages if stage.beta == stages[-1].beta]
    here.sort(key=lambda stage: -len(stage.risks))
    return (
        only_penalty(stages)
        or missed_fault(here[:2], _log_partition(stages))
        or mixing_fault(here[:1])
        or mode_fault(here[:2])
        or frozen_trunk_fault(here)
    )


def _log_partition(stages: list[Stage]) -> float:
    """At the last temperature, roughly, from cooling alone."""
    steps = (
        logsumexp((warm.beta - cold.beta) * warm.risks) - math.log(warm.risks.size)
        for warm, cold in pairwise(stages)
    )
    return allowed_share(stages)[0] + float(sum(steps))
