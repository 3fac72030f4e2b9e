"""Steers a trunk towards features that separate the classes, and never judges it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from riskbook_lib.networks.samplers.layerwise.basis import Basis
from riskbook_lib.networks.samplers.layerwise.trunk import Trunk
from riskbook_lib.sampling.devices import normal_like, to_numpy
from riskbook_lib.sampling.moves.kernels import leapfrog

BATCH = 128
_SHARE = 1 / 32  # of the examples, where that makes a larger batch
_MEMORY = 60  # moves over which the fit forgets
_MOST_CLIMB = 20  # steps, each of one prior standard deviation
_MOST_GAIN = 20.0  # nats; more is a trajectory that diverged


def separation(features: Tensor, members: Tensor) -> Tensor:
    """For each chain, the log of the share of variance that lies between classes.

    `features` is (chains, n, d), and `members` (classes, n) says who is in each class.
    """
    centred = features - features.mean(1, keepdim=True)
    sums = (members * members.sum(1, keepdim=True).clamp(min=1).rsqrt()) @ centred
    between, total = (each.square().sum((1, 2)) + 1e-20 for each in (sums, centred))
    return (between / total).log()


def _calibrated(wish: Tensor, features: Tensor, batch: Tensor) -> Tensor:
    """Weights (chains, batch, 1) with which the batch stands for all the examples.

    Stretching the features leaves their separation alone, as some examples gain what
    others lose. A plain batch misses that balance, which is most of its error.
    """
    gains = (wish * (features - features.mean(1, keepdim=True))).sum(2, keepdim=True)
    gains = gains[:, batch]
    mean = gains.mean(1, keepdim=True)
    variance = gains.var(1, correction=0, keepdim=True).clamp(min=1e-30)
    return (1 - (gains - mean) * mean / variance) * (features.shape[1] / len(batch))


class Step(NamedTuple):
    """The end of one leapfrog step of the trunk."""

    trunk: Tensor
    features: Tensor
    basis: Basis
    work: Tensor
    rise: Tensor  # in β × separation, as the kicks foresaw it


class Guide:
    """Proposes trunks as if the head's log Z grew by pull × β × separation.

    The pull is fitted to what earlier proposals gained. Where separation predicts
    nothing the pull stays near zero, and the proposal is pCN.
    """

    def __init__(
        self, trunk: Trunk, members: Tensor, tallies: dict[str, np.ndarray]
    ) -> None:
        self._trunk, self._members, self._tallies = trunk, members, tallies
        # Sums of the products of 1, β × rise and gain, in pairs.
        tallies["guide"] = np.zeros((3, 3))
        self._noted: list[Tensor] = []

    @property
    def pull(self) -> float:
        moments = self._tallies["guide"]
        count, sums = moments[0, 0], moments[0, 1:]
        if count < 6:
            return 0.0
        (xx, xy), (_, yy) = moments[1:, 1:] - np.outer(sums, sums) / count
        if min(xx, xy) <= 0:
            return 0.0
        # A slope counts only as far as it stands out from its own error.
        doubt = (xx * yy / xy**2 - 1) / (count - 2)
        return float(xy / xx * max(1 - 2 * doubt, 0))

    def propose(
        self,
        trunk: Tensor,
        basis: Basis,
        patterns: Tensor,
        angle: Tensor,
        beta: float,
        generator: torch.Generator,
    ) -> Step:
        batch, slopes, ends = self._batch(generator), [], []

        def gradients(progress: float, blocks: list[Tensor]) -> list[Tensor]:
            if progress:
                features = self._trunk.features(blocks[0])
                ends.append((features, Basis.of(features, patterns)))
            here = ends[0][1] if progress else basis
            slopes.append(beta * self._slope(blocks[0], here, batch))
            return [-self.pull * slopes[-1]]

        momentum = normal_like(trunk, generator)
        (end,), work = leapfrog([trunk], [momentum], [angle], gradients, 1)
        rise = ((slopes[0] + slopes[1]) * (end - trunk)).sum(1) / 2
        return Step(end, *ends[0], work, rise)

    def climb(
        self,
        trunk: Tensor,
        basis: Basis,
        patterns: Tensor,
        goal: Tensor,
        generator: torch.Generator,
    ) -> tuple[Tensor, Basis]:
        """Steepest ascent, until each trunk's separation passes `goal`."""
        for _ in range(_MOST_CLIMB):
            short = separation(basis.features.mT, self._members) < goal
            if not short.any():
                break
            slope = self._slope(trunk, basis, self._batch(generator))
            trunk = trunk + short[:, None] * normalize(slope)
            basis = Basis.of(self._trunk.features(trunk), patterns)
        return trunk, basis

    def _batch(self, generator: torch.Generator) -> Tensor:
        """Any batch gives an exact move, and a fresh one leaves nothing to overfit."""
        count = self._members.shape[1]
        order = torch.randperm(count, generator=generator, device=self._members.device)
        return order[: max(BATCH, int(_SHARE * count))]

    def _slope(self, trunk: Tensor, basis: Basis, batch: Tensor) -> Tensor:
        """Of all the examples' separation, with only the batch traced to the weights.

        A batch's own separation is mostly the luck of its few examples in each class.
        """
        with torch.enable_grad():
            seen = basis.features.mT.detach().requires_grad_()
            (wish,) = torch.autograd.grad(separation(seen, self._members).sum(), seen)
            weights = _calibrated(wish, basis.features.mT, batch)
            wish = wish[:, batch]
            mean = (weights * wish).sum(1, keepdim=True) / seen.shape[1]
            wish = basis.lift(weights * (wish - mean))
            leaf = trunk.detach().requires_grad_()
            features = self._trunk.features(leaf, batch)
            if not features.requires_grad:
                return torch.zeros_like(trunk)
            wish = wish[:, :, : features.shape[2]]
            size = wish.abs().amax((1, 2), keepdim=True)  # or half precision loses it
            (slope,) = torch.autograd.grad(features, leaf, wish / size)
        return slope.mul_(size[:, 0]).nan_to_num_(0.0, 0.0, 0.0)

    def note(self, rise: Tensor, gain: Tensor) -> None:
        self._noted.append(torch.stack([torch.ones_like(rise), rise, gain], 1))

    def adapt(self) -> None:
        if self._noted:
            rows, self._noted = to_numpy(torch.cat(self._noted)), []
            rows = rows[np.isfinite(rows).all(1) & (abs(rows[:, 2]) < _MOST_GAIN)]
            kept = self._tallies["guide"] * (1 - 1 / _MEMORY) ** len(rows)
            self._tallies["guide"] = kept + rows.T @ rows
