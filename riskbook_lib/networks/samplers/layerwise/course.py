"""Split HMC in the first dense layer's coordinates and the layers above it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from riskbook_lib.networks.samplers.layerwise.head import Head
from riskbook_lib.networks.samplers.layerwise.preactivations import Preactivations
from riskbook_lib.sampling.moves.kernels import leapfrog


class Point(NamedTuple):
    """Of a trajectory."""

    coordinates: Tensor  # (chains, units, k): those that move, of the first layer
    upper: Tensor  # (chains, dim): the other layers' whitened weights
    coordinates_momentum: Tensor
    upper_momentum: Tensor
    scores: Tensor  # (chains, outputs, n)
    work: Tensor  # of all the kicks so far

    def reversed(self) -> "Point":
        return self._replace(
            coordinates_momentum=-self.coordinates_momentum,
            upper_momentum=-self.upper_momentum,
        )


class Course:
    """Trajectories with the same steps and surrogate, over the features of `ends`."""

    def __init__(
        self,
        head: Head,
        ends: Sequence[Preactivations],
        angles: tuple[Tensor, Tensor],
        gradient: Callable[[Tensor], Tensor],
        generator: torch.Generator,
    ) -> None:
        self._head, self._ends, self._angles = head, ends, angles
        self._gradient, self._generator = gradient, generator
        self._steering = [head.for_kicks(end) for end in ends]

    def follow(self, start: Point, steps: int, first: int = 0, last: int = 0) -> Point:
        """On the way, the features fade from those of one end into another's."""

        def gradients(step: int, blocks: list[Tensor]) -> tuple[Tensor, Tensor]:
            now = self._steering[first]
            if last != first:
                now = now.towards(self._steering[last], step / steps)
            return self._head.gradients(now, blocks[0], blocks[1], self._gradient)

        blocks = start.coordinates, start.upper
        momenta = [start.coordinates_momentum.clone(), start.upper_momentum.clone()]
        (coordinates, upper), work = leapfrog(
            blocks, self._angles, gradients, steps, self._generator, momenta
        )
        scores = self._head.scores(self._ends[last].at(coordinates), upper)
        return Point._make([coordinates, upper, *momenta, scores, start.work + work])
