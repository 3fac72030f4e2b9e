"""Error bars, checks that can see a bias, and the β at which the first one fails."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import fdtri, logsumexp

from riskbook_lib._warnings import warn
from riskbook_lib.sampling.estimates.comparison import Comparison, student
from riskbook_lib.sampling.estimates.controls import drift
from riskbook_lib.sampling.estimates.estimate import Point
from riskbook_lib.sampling.estimates.mbar import Density, Fit, tilt
from riskbook_lib.sampling.forbidden import allowed_share
from riskbook_lib.sampling.run.stages import Stage

LEAST_ACCEPTANCE = 0.01
LEAST_OVERLAP = 0.05
MOST_BETWEEN = 0.6  # share of the risk's variance that lies between groups
MOST_GAP = 1.0  # between cooling and heating, in standard deviations of the risk
MOST_TRUNK_GAP = 0.5  # likewise, for the statistic of a network's trunk
_TRAPPED_CHANCE = 1e-3  # that groups of independent chains seem to differ at one visit


@dataclass(frozen=True)
class Diagnostics:
    """One entry for each temperature, and the first fault found while cooling."""

    gap: np.ndarray
    between: np.ndarray
    overlap: np.ndarray
    acceptance: np.ndarray
    beta_trusted: float
    fault: str | None


def measure(density: Density, read: Callable[[Fit], np.ndarray]) -> Point:
    """An estimate with its standard error, and any objection from the reverse run."""
    runs = density.compare(read)
    if not np.isfinite([runs.error, runs.gap, runs.gap_error]).all():
        return (
            runs.value,
            runs.error,
            "Too few chains came here. Raise effort or beta_max.",
        )
    reason = None
    if runs.differ(3.5, harmless=1e-12 * abs(runs.value)):
        reason = "Cooling and heating give different values. Raise effort."
    return runs.value, runs.stderr, reason


def _between_share(stages: list[Stage], name: str = "risk") -> float:
    """Near 0 when every group covers the distribution, near 1 when each is stuck."""
    between = total = 0.0
    for stage in stages:
        _, groups = np.unique(stage.groups, return_inverse=True)
        values = stage.records[name] - stage.records[name].flat[0]
        means = np.bincount(groups, values.mean(0)) / np.bincount(groups)
        between, total = between + means.var(), total + values.var()
    return between / total if total else 0.0


def mixing_fault(stages: list[Stage]) -> str | None:
    """What is wrong within the stages of one temperature, if anything."""
    where = f"at β = {stages[0].beta:.4g}"
    if min(stage.acceptance for stage in stages) < LEAST_ACCEPTANCE:
        return (
            f"The chains froze {where}: almost no move was accepted. "
            "Stay below this β, or try another kernel."
        )
    if _between_share(stages) > MOST_BETWEEN:
        return f"Independent chains disagree {where}. Raise effort."
    return None


def _groups_differ(stage: Stage) -> bool:
    """An F test: do groups' mean risks scatter more than their own chains explain?"""
    groups = len(np.unique(stage.groups))
    means = (stage.risks - stage.risks.flat[0]).mean(0).reshape(groups, -1)
    if min(means.shape) < 2:
        return False
    between = means.shape[1] * means.mean(1).var(ddof=1)
    bar = fdtri(groups - 1, means.size - groups, 1 - _TRAPPED_CHANCE)
    return bool(between > bar * means.var(1, ddof=1).mean())


def mode_fault(stages: list[Stage]) -> str | None:
    """Whether the groups stay apart at both visits to one temperature.

    Resampling weighs modes only within a group. If no move evens out their shares
    between groups, the pooled shares are wrong, and heating inherits the error.
    """
    if not all(map(_groups_differ, stages)):
        return None
    return (
        f"Groups of chains keep to different parts of the landscape at β = "
        f"{stages[0].beta:.4g}, so its modes may have the wrong weights. Raise effort, "
        "or stay below this β."
    )


def missed_fault(stages: list[Stage], log_z: float) -> str | None:
    """Whether each visit to one temperature found more mass than its chains show."""
    if not min(stage.implied_log_z for stage in stages) > log_z:
        return None
    return (
        f"A search found a narrow basin that matters at β = {stages[0].beta:.4g}, and "
        "that the chains have missed. Pass weights in it as best_known, or stay below "
        "this β."
    )


def trunks_differ(forward: np.ndarray, reverse: np.ndarray) -> bool:
    """Whether a statistic (records, chains) differs between the runs, and by much."""
    means = forward.mean(0), reverse.mean(0)
    gap, chains = means[0].mean() - means[1].mean(), len(means[0])
    error = math.sqrt(sum(each.var(ddof=1) for each in means) / chains)
    # The runs share no chains, so their scatter is measured twice.
    runs = Comparison(math.nan, math.nan, gap, error, 2 * chains - 1)
    return runs.differ(4, harmless=MOST_TRUNK_GAP * (forward.std() + reverse.std()) / 2)


def frozen_trunk_fault(stages: list[Stage]) -> str | None:
    """Whether every move of a network's trunk failed, at one temperature."""
    shares = [
        s.by_move[m] for s in stages for m in ("trunk", "joint") if m in s.by_move
    ]
    if "trunk" not in stages[0].records or not shares or any(shares):
        return None
    return (
        f"The trunk stood still at β = {stages[0].beta:.4g}: no move of it was "
        "accepted. Raise effort, or stay below this β."
    )


def _trunk_fault(stages: list[Stage], bracketed: bool) -> str | None:
    """What is wrong with a network's slowest part, at one temperature."""
    where = f"at β = {stages[0].beta:.4g}"
    if trunks_differ(*(stage.records["trunk"] for stage in stages)):
        return f"Cooling and heating have different trunks {where}. Raise effort."
    if not bracketed and _between_share(stages, "trunk") > MOST_BETWEEN:
        return (
            f"The trunk mixes slowly {where}, and none was found that beats the "
            "cooled ones, so both runs may lag alike. Pass a trained model as "
            "best_known, or raise effort."
        )
    return None


def vet_controls(stages: list[Stage], promised: bool) -> list[Stage]:
    """The stages, less all their controls if the mean of any is plainly not zero."""
    if stages[0].controls is not None:
        betas = {stage.beta for stage in stages}
        parts = [stages, *([s for s in stages if s.beta == beta] for beta in betas)]
        bar = student(4.5, len(np.unique(stages[0].groups)))
        # The edge of a forbidden region is a jump.
        if not any(s.forbidden for s in stages) and max(map(drift, parts)) < bar:
            return stages
    if promised:
        warn(
            "The gradients do not fit the samples, so smooth=True is ignored. Leave it "
            "out if the risk has jumps or a wrong gradient; otherwise raise effort.",
            RuntimeWarning,
        )
    return [
        replace(
            stage, records={k: v for k, v in stage.records.items() if k != "control"}
        )
        for stage in stages
    ]


def diagnose(stages: list[Stage], density: Density) -> Diagnostics:
    rows, faults = [], []
    log_mass = density.both.log_mass[0]
    previous, (allowed, _) = None, allowed_share(stages)
    has_trunk = all("trunk" in stage.records for stage in stages)
    bracketed = all(stage.bracketed for stage in stages)
    for beta in density.betas:
        here = [stage for stage in stages if stage.beta == beta]
        shares = tilt(log_mass, -beta * density.excess)
        width = np.sqrt(shares @ (density.excess - shares @ density.excess) ** 2)
        runs = density.compare(partial(density.mean_excess, beta=beta))
        # Beneath this, the chains sit on one level and the ratio is of two zeros.
        relative_gap = runs.gap / width if beta * width > 0.01 else 0.0
        overlap = 1.0 if previous is None else np.minimum(shares, previous).sum()
        previous = shares
        log_z = logsumexp(log_mass - beta * density.levels) + allowed
        fault = missed_fault(here, log_z) or mixing_fault(here) or mode_fault(here)
        if has_trunk:
            fault = fault or frozen_trunk_fault(here) or _trunk_fault(here, bracketed)
        if overlap < LEAST_OVERLAP:
            fault = (
                f"The risk jumps just before β = {beta:.4g}, as at a first-order "
                "transition, and too few samples span the jump. Stay below this β."
            )
        # Many temperatures are tested, so the bar is high; tiny gaps are harmless.
        if (relative_gap and runs.differ(4, 0.1 * width)) or abs(
            relative_gap
        ) > MOST_GAP:
            fault = (
                f"Cooling and heating disagree at β = {beta:.4g}: their mean risks "
                f"differ by {abs(runs.gap):.2g}. Raise effort, or stay below this β."
            )
        acceptance = min(stage.acceptance for stage in here)
        rows.append((relative_gap, _between_share(here), overlap, acceptance))
        faults.append(fault)
    # The first stage holds exact draws from the prior.
    first = next((i for i, fault in enumerate(faults) if fault and i), None)
    gaps, between, overlaps, acceptances = np.array(rows).T
    return Diagnostics(
        gaps,
        between,
        overlaps,
        acceptances,
        float(density.betas[-1 if first is None else first - 1]),
        None if first is None else faults[first],
    )
