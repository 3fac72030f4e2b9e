"""The local learning coefficient of a trained network."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from riskbook_lib.networks.landscape import NetworkLandscape
from riskbook_lib.networks.model.losses import LossFunction
from riskbook_lib.networks.model.prior import Prior
from riskbook_lib.networks.samplers import choice
from riskbook_lib.networks.samplers.kronecker import STEPS, BurnIn
from riskbook_lib.sampling.arguments import positive_number
from riskbook_lib.sampling.devices import full_precision
from riskbook_lib.sampling.estimates.comparison import Comparison
from riskbook_lib.sampling.estimates.diagnostics import MOST_BETWEEN
from riskbook_lib.sampling.estimates.estimate import Estimate
from riskbook_lib.sampling.likelihood import Boltzmann
from riskbook_lib.sampling.moves.chains import Choice
from riskbook_lib.sampling.run.annealing import anneal, checked_settings
from riskbook_lib.sampling.run.plan import Plan, Settings
from riskbook_lib.sampling.run.schedule import Schedule
from riskbook_lib.sampling.run.stages import Request, Stage

_KEPT = 10  # stages
_MOST_HEAT = 100  # n_beta over the β at which burn-in begins
_MOST_STEPS = 48  # of a trajectory, while cooling from there
_SAFE_RISE = 0.01  # of the loss while hot, as a share of what training has gained


@torch.inference_mode(False)
def local_learning_coefficient(
    model: nn.Module,
    x: Any,
    y: Any = None,
    *,
    loss: str | LossFunction = "cross-entropy",
    n_beta: float | None = None,
    localization: float = 100.0,
    seed: int = 0,
    effort: float = 1.0,
    device: str | torch.device = "auto",
) -> Estimate:
    """n_beta × (mean loss near the model's weights w* - loss at w*).

    The mean is over exp(-n_beta × loss - localization × |w - w*|² / 2), as in Lau et
    al. (2025). Every parameter is sampled, unless it has requires_grad=False. The
    result is untrusted if the chains drift, or if it is negative.

    Args:
        model, x, y, loss, device: as for `NetworkLandscape`. The loss must be smooth.
        n_beta: the inverse temperature. For n examples the default is n / log n.
        localization: the precision of the Gaussian prior around w*.
        seed, effort: as for `risk_entropy`.
    """
    if n_beta is not None:
        n_beta = positive_number("n_beta", n_beta)
    localization = positive_number("localization", localization)
    prior = _around(model, localization)
    target = NetworkLandscape(model, x, y, loss=loss, prior=prior, device=device).target
    settings = checked_settings(target, seed, effort, None)
    count, layout = len(target.scorer.examples.y), target.scorer.layout
    if n_beta is None and count == 1:
        raise ValueError("n / log n needs two examples or more. Pass n_beta.")
    beta = count / math.log(count) if n_beta is None else float(n_beta)
    with torch.no_grad(), full_precision(target.device):
        points = layout.position(torch.stack([layout.centre, 0 * layout.centre]))
        own, blank = target.risk(points).tolist()
    if not math.isfinite(own):
        raise ValueError("The loss is NaN or infinite at the model's own weights.")
    if beta * abs(own) * torch.finfo(target.dtype).eps > 0.2:
        raise ValueError(
            f"At n_beta={beta:.3g}, the rounding of a loss of {own:.3g} would steer "
            "the chains. Lower n_beta, or pass model.double()."
        )
    # The loss rises by at most about dim / 2β.
    hottest = target.dim / (2 * _SAFE_RISE * (blank - own)) if blank > own else beta
    schedule = _OneTemperature(beta, hottest, target.dim)
    run = anneal(target, schedule, settings, None, None)
    return _read(run.stages[-_KEPT:], own)


def _around(model: Any, localization: float) -> Prior:
    if not isinstance(model, nn.Module):
        return Prior()  # the landscape says what is wrong
    free = [name for name, p in model.named_parameters() if p.requires_grad]
    if not free:
        raise ValueError(
            "The model has no parameter with requires_grad=True to sample."
        )
    return Prior(dict.fromkeys(free, localization**-0.5), local=True)


@dataclass(frozen=True)
class _OneTemperature(Schedule):
    """Burn-in from the prior's centre, and then the stages that are kept.

    At a very large β the valley of low loss is so narrow that chains would take too
    long to spread along it. So they cool from a smaller β, of at least `hottest`.
    """

    beta: float
    hottest: float
    dim: int

    @property
    def arguments(self) -> dict[str, Any]:
        return {"method": "local_learning_coefficient", "n_beta": self.beta}

    def candidates(self, target: Any, settings: Settings) -> Iterator[Choice]:
        yield choice.kronecker(target.scorer, settings)

    @property
    def _requests(self) -> list[Request]:
        betas, steps = [self.beta] * 7, [STEPS] * 7
        # A large network gets shorter trajectories, which shed less heat.
        long = int(np.clip(5000 / math.sqrt(self.dim), 12, _MOST_STEPS))
        heat = min(self.beta / self.hottest, _MOST_HEAT * (long / _MOST_STEPS) ** 2)
        if heat > 2:
            cooling = self.beta / heat ** np.linspace(1, -0.25, 12).clip(0)
            betas = [self.beta / heat] * 7 + cooling.tolist()
            steps += [long] * 12
        stages = enumerate(zip(betas, steps, strict=True))
        fits = [BurnIn(b, new_axes=i % 2 == 0, steps=s) for i, (b, s) in stages]
        return [
            *map(Request, fits),
            Request(BurnIn(self.beta), length=2),
            # Steps now shorten and many fail, which would make a noisy fit.
            Request(BurnIn(self.beta, forgiven=0.02, refits=False)),
            Request(BurnIn(self.beta, forgiven=0.0, refits=False), length=2),
            *[Request(Boltzmann(self.beta), length=2)] * _KEPT,
        ]

    def after(self, stages: list[Stage], plan: Plan) -> Request | None:
        return next(iter(self._requests[len(stages) :]), None)

    def status(self, last: Stage) -> str:
        return f"sampling near the trained weights, β={last.beta:.4g}"

    def work_left(self, stages: list[Stage], plan: Plan) -> float:
        return sum(request.length for request in self._requests[len(stages) :])


def _halves(values: np.ndarray) -> tuple[float, bool]:
    """The error of the mean of (records, chains), and whether it has yet to settle."""
    halves = np.array(np.split(values, 2))
    runs, width = (
        Comparison.of_chains(*halves.mean(1)),
        halves.var(1, ddof=1).mean() ** 0.5,
    )
    # Few chains measure their scatter poorly, so a gap may also be simply too large.
    drifts = runs.differ(3.5) or abs(runs.gap) > width
    differ = values.mean(0).var() > MOST_BETWEEN * values.var()
    stuck = not np.diff(values, axis=0).any(0).all()
    return runs.stderr, bool(drifts or differ or stuck)


def _read(stages: list[Stage], own: float) -> Estimate:
    values = stages[0].beta * (np.concatenate([s.risks for s in stages]) - own)
    spread = np.concatenate([stage.records["spread"] for stage in stages])
    value, (stderr, unsettled), reasons = float(values.mean()), _halves(values), []
    if value < 0:
        reasons.append(
            "The value is negative: nearby weights have a lower loss, so the model is "
            "not at a minimum. Train it further, or raise localization."
        )
    if unsettled or _halves(spread)[1]:
        what = "loss" if unsettled else "distance from the model's weights"
        reasons.append(
            f"The {what} still drifts, or differs between chains, so the value may be "
            "off by more than its error. Raise effort or localization, or lower n_beta."
        )
    return Estimate(value, stderr, not reasons, " ".join(reasons) or None)
