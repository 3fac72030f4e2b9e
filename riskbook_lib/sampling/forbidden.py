"""Regions that a risk forbids, by +inf or by a huge penalty.

Such a region needs no temperatures. Draws from the prior that land in it are counted
and drawn again, so every recorded sample is allowed, and the count gives their mass.
"""

import math

import numpy as np
import torch

from riskbook_lib.sampling.devices import to_numpy
from riskbook_lib.sampling.run.stages import Stage
from riskbook_lib.sampling.target import Target

_LEAST_PENALTY = 1e9  # a lower one costs few temperatures, and is annealed as any risk
_LEAST_FLAT_PENALTY = 1e3  # a risk that is constant below this is taken at its word
_SURE_PENALTY = 1e30  # it would cost 170 temperatures, and soon overflow
_GAP = 1e4  # a penalty is so many times every allowed risk, and costs so many nats
_MOST_TRIES = 10_000  # for each allowed draw
_TOO_RARE = (
    f"At least 1 in {_MOST_TRIES:,} draws from the prior must be allowed. Narrow the "
    "prior, or use a moderate penalty that grows with the distance from the allowed "
    "region."
)


def least_penalty(beta: float) -> float:
    """The lowest risk that a run to this β may take for a penalty."""
    return max(_LEAST_PENALTY, _GAP / beta) if beta else math.inf


def ordinary_size(risks: np.ndarray) -> float:
    """The largest of these risks in size, leaving out any that could be a penalty."""
    sizes = np.abs(risks)
    return float(sizes[sizes < _LEAST_PENALTY].max(initial=0))


def find_ceiling(target: Target, batch: int) -> tuple[float, float]:
    """The risk from which weights are forbidden: the first wide gap in a trial draw.

    It is found once for a run, as its populations and both directions must agree. Also
    returns the share of the trial that reached it.
    """
    generator = torch.Generator(target.device).manual_seed(0)
    batches: list[np.ndarray] = []
    while len(batches) * batch < 10 * _MOST_TRIES:
        batches.append(to_numpy(target.risk(target.prior_draws(batch, generator))))
        if not batches[-1].min() >= _LEAST_PENALTY:
            break
    seen = np.concatenate(batches)
    risks = np.unique(seen[np.isfinite(seen)])
    if not risks.size:
        return _SURE_PENALTY, 1.0
    with np.errstate(over="ignore"):
        above = np.maximum(_GAP * np.maximum(risks, -risks[0]), _LEAST_PENALTY)
    ceiling = float(above[np.append(risks[1:], math.inf) >= above][0])
    if risks[0] < _LEAST_PENALTY:
        ceiling = min(ceiling, _SURE_PENALTY)
    return ceiling, float(np.mean(seen >= ceiling))


def refuse_to_anneal_penalty(stages: list[Stage], beta: float) -> None:
    """For chains that began on a penalty, as the trial draw found nothing else."""
    high, low = stages[0].risks.max(), stages[-1].risks.min()
    if low < high >= max(_SURE_PENALTY, least_penalty(beta)):
        raise ValueError(
            f"The risk is a huge penalty, up to {high:.3g}, nearly everywhere. "
            f"{_TOO_RARE}"
        )


def redraw(
    target: Target,
    risks: np.ndarray,
    position: torch.Tensor,
    ceiling: float,
    generator: torch.Generator,
) -> tuple[int, float]:
    """Replace, in place, the prior draws whose risk reaches `ceiling` by allowed ones.

    `position` holds the draws of the last row of `risks`. Returns how many draws were
    forbidden in all, and the lowest of their risks.
    """
    rows, chains = np.nonzero(risks >= ceiling)
    forbidden, penalty, filled = len(rows), risks[rows, chains].min(), 0
    while filled < len(rows):
        allowed = risks.size - len(rows) + filled
        if forbidden > _MOST_TRIES * (allowed + 10):
            raise ValueError(
                f"The risk is infinite, or a huge penalty, for {forbidden:,} of "
                f"{forbidden + allowed:,} draws. {_TOO_RARE}"
            )
        draws = target.prior_draws(len(position), generator)
        fresh = to_numpy(target.risk(draws))
        if not (fresh > -math.inf).all():
            raise ValueError(
                "The risk is NaN or -inf for some weights. Return +inf to forbid them."
            )
        picks = np.flatnonzero(fresh < ceiling)[: len(rows) - filled]
        gaps = slice(filled, filled + len(picks))
        filled += len(picks)
        # Draws beyond the last one needed were never asked for, and are not counted.
        forbidden += int(picks[-1] + 1 if filled == len(rows) else len(fresh))
        forbidden -= len(picks)
        penalty = fresh[fresh >= ceiling].min(initial=penalty)
        risks[rows[gaps], chains[gaps]] = fresh[picks]
        last = rows[gaps] == len(risks) - 1
        position[chains[gaps][last].tolist()] = draws[picks[last].tolist()]
    return forbidden, float(penalty)


def allowed_share(stages: list[Stage]) -> tuple[float, float]:
    """The log of the prior mass that is allowed, and its binomial standard error."""
    allowed = sum(stage.risks.size for stage in stages if stage.beta == 0)
    share = allowed / (allowed + sum(stage.forbidden for stage in stages))
    return math.log(share), math.sqrt((1 - share) / allowed)


def penalty_counts(penalty: float, beta: float) -> bool:
    """Whether a region of this risk has any weight at this β. At 0, even +inf has."""
    return beta == 0 or beta * penalty < _GAP / 100


def only_penalty(stages: list[Stage]) -> str | None:
    """An objection to a run that met nothing but a penalty on its way down."""
    top = max(stage.beta for stage in stages)
    warmer = [s.risks for s in stages if s.beta < top and not s.heating]
    low, high = min(r.min() for r in warmer), max(r.max() for r in warmer)
    if low < (_LEAST_FLAT_PENALTY if low == high else least_penalty(top)):
        return None
    return (
        f"The chains saw no risk below {low:.4g} as they cooled, which looks like a "
        "penalty. Narrow the prior to the allowed region. If that is the risk's own "
        "level, subtract it."
    )
