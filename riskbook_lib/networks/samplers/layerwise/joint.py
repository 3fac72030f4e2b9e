"""One trajectory through all the weights, with gradients through the trunk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from riskbook_lib.networks.samplers.layerwise.basis import spread_of
from riskbook_lib.networks.samplers.layerwise.head import Head
from riskbook_lib.networks.samplers.layerwise.outputs import Outputs, Targets
from riskbook_lib.networks.samplers.layerwise.trunk import Trunk
from riskbook_lib.sampling.likelihood import Likelihood
from riskbook_lib.sampling.moves.kernels import State, trajectory
from riskbook_lib.sampling.target import with_gradient

_LEVEL_STEPS = 12
_SHARPER, _SHORTER = 0.7, 0.77  # each level's τ and step, as shares of the one above


class Proposal(NamedTuple):
    position: Tensor
    scores: Tensor
    spread: Tensor
    work: Tensor
    error: Tensor  # in the surrogate's energy, over the steps that moved the trunk


def reflect(rows: Tensor, features: Tensor) -> Tensor:
    """Swap the last axis with the line of the features' mean. Its own inverse.

    Unlike Gram-Schmidt's basis, which spins where two directions nearly coincide, it
    turns about as slowly as the mean does.
    """
    mirror = normalize(features.mean(1, keepdim=True), dim=2)
    mirror = torch.cat([mirror[:, :, :-1], mirror[:, :, -1:] + 1], 2)
    mirror = normalize(mirror, dim=2)
    return rows - 2 * (rows @ mirror.mT) * mirror


@dataclass(frozen=True)
class Joint:
    """Moves the trunk, the first dense layer in reflected form, and the layers above.

    That layer's weights along the features' mean are held. They balance the classes so
    finely that any other change would have to creep.
    """

    trunk: Trunk
    head: Head
    targets: Targets
    likelihood: Likelihood
    temperature: float  # τ, in units of the features' spread
    generator: torch.Generator

    def propose(
        self, position: Tensor, size: Tensor, steps: int, levels: int
    ) -> Proposal:
        """The head is tempered to a soft surrogate, all move, and it is led back."""
        trunk, first, upper = self.trunk.split(position)
        features, ladder = self.trunk.features(trunk), range(1, levels + 1)
        head = [reflect(first, features), upper]
        head, up = self._temper(head, features, size, ladder[::-1])
        (*head, trunk), work, error = self._trajectory(
            [*head, trunk], None, size, steps
        )
        features = self.trunk.features(trunk)
        head, down = self._temper(head, features, size, ladder)
        end = self.trunk.join(trunk, reflect(head[0], features), head[1])
        outputs = self._outputs(head, features)
        return Proposal(end, outputs.scores, outputs.spread, up + work + down, error)

    def _temper(
        self, head: list[Tensor], features: Tensor, size: Tensor, levels: Sequence[int]
    ) -> tuple[list[Tensor], Tensor]:
        total = size.new_zeros(len(size))
        for level in levels:
            head, work, _ = self._trajectory(head, features, size, _LEVEL_STEPS, level)
            total += work
        return head, total

    def _trajectory(
        self,
        start: list[Tensor],
        features: Tensor | None,
        size: Tensor,
        steps: int,
        level: int = 0,
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """HMC on the surrogate, for the head over `features`, or the trunk too.

        Returns the end, the work of the kicks, and the error in the energy.
        """

        def blocks(flat: Tensor) -> list[Tensor]:
            first, *others = flat.split([each[0].numel() for each in start], 1)
            return [first.reshape(start[0].shape), *others]

        def energy(flat: Tensor) -> Tensor:
            parts = blocks(flat)
            now = self.trunk.features(parts[2]) if features is None else features
            return self.likelihood.energy(self._outputs(parts, now, level))

        def evaluate(flat: Tensor) -> State:
            value, slope = with_gradient(energy, flat)
            # A loss without gradients steers nowhere.
            return State(
                flat, value, torch.zeros_like(flat) if slope is None else slope
            )

        before = evaluate(torch.cat([each.flatten(1) for each in start], 1))
        step = (size * _SHORTER**level).repeat(1, before.position.shape[1])
        columns = start[0].shape[2]
        step[:, columns - 1 : start[0][0].numel() : columns] = 0
        end = trajectory(before, evaluate, 1.0, step, self.generator, steps)
        return blocks(end.position), end.work, -end.log_ratio

    def _outputs(self, head: list[Tensor], features: Tensor, level: int = 0) -> Outputs:
        scores = self.head.scores(reflect(head[0], features) @ features.mT, head[1])
        # An absolute τ would reward the trunk for swelling, which the risk does not.
        spread = spread_of(features)
        temperature = self.temperature * _SHARPER**level * spread
        return Outputs(scores, spread, self.targets, temperature)
