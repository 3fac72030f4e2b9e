"""A network's outputs as a likelihood sees them: the risk, and a smooth surrogate."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from riskbook_lib.networks.model.scoring import Scorer, each_loss

_STEEPEST = 30.0  # nats an error; beyond this the surrogate only overflows


class Targets:
    """What the outputs are compared with."""

    def __init__(self, scorer: Scorer, classes: int) -> None:
        self.loss, self.y = scorer.loss, scorer.examples.y
        self.labelled = self.loss.labelled
        like = scorer.layout.centre
        self.one_hot = like.new_zeros(0, len(self.y))  # (classes, n)
        if self.labelled:
            numbers = torch.arange(classes, device=like.device)[:, None]
            self.one_hot = (numbers == self.y).to(like.dtype)


@dataclass
class Outputs:
    """For the 0-1 loss, each example adds -log(e⁻ᵇ + (1 - e⁻ᵇ) q) to the surrogate.

    Here b = β/n, and q is the label's share of softmax(scores / τ). As τ → 0 that is b
    times the loss. Any other loss is its own surrogate.
    """

    scores: Tensor  # (chains, outputs, n)
    spread: Tensor  # (chains, 1, 1): how far the features vary over the examples
    targets: Targets
    temperature: float | Tensor  # τ, for all chains or as (chains, 1, 1)

    @cached_property
    def risk(self) -> Tensor:
        return self._risk(self.scores)

    def energy(self, beta: float) -> Tensor:
        """The surrogate for βR."""
        if not self.targets.loss.counts_errors:
            return beta * self.risk
        floor, right = self._floor(beta), self.of_label(self._shares)
        return -(floor + (1 - floor) * right).log().sum(1)

    def gradient(self, beta: float) -> Tensor:
        """Of `energy`, with respect to the scores."""
        if self.targets.loss.counts_errors:
            floor, right = self._floor(beta), self.of_label(self._shares)[:, None]
            pull = right / (right + floor / (1 - floor)).mul_(self.temperature)
            return (self._shares - self.targets.one_hot).mul_(pull)
        with torch.enable_grad():
            leaf = self.scores.detach().requires_grad_()
            # The last term lets a loss without gradients steer nowhere.
            energy = beta * self._risk(leaf).sum() + 0 * leaf.sum()
            return torch.autograd.grad(energy, leaf)[0]

    def of_label(self, values: Tensor) -> Tensor:
        """From a value for each class, the label's, as (chains, n)."""
        return values.gather(1, self.targets.y.expand(len(values), 1, -1))[:, 0]

    def softmax(self, sharpness: Tensor | float) -> Tensor:
        gaps = (self.scores - self.scores.amax(1, keepdim=True)).mul_(sharpness)
        # Clamped, as denormal numbers are a hundred times slower.
        shares = gaps.clamp_(min=-_STEEPEST - 5).exp_()
        return shares / shares.sum(1, keepdim=True)

    @cached_property
    def _shares(self) -> Tensor:
        return self.softmax(1 / self.temperature)

    def _floor(self, beta: float | Tensor) -> float | Tensor:
        cost = beta / len(self.targets.y)
        if isinstance(cost, Tensor):  # in a graph, which serves every β
            return cost.clamp(1e-12, _STEEPEST).neg().exp()
        return math.exp(-min(max(cost, 1e-12), _STEEPEST))

    def _risk(self, scores: Tensor) -> Tensor:
        loss, y = self.targets.loss, self.targets.y
        if loss.counts_errors:  # which is slow on the classes' axis when that is last
            return (scores.max(1).indices != y).sum(1, dtype=scores.dtype) / len(y)
        return each_loss(loss, scores.mT, y).sum(1).to(scores.dtype) / len(y)
