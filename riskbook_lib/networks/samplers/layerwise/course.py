"""Split HMC in the first dense layer's coordinates and the layers above it."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from riskbook_lib.networks.samplers.layerwise.force import Force
from riskbook_lib.networks.samplers.layerwise.integrator import Integrator
from riskbook_lib.networks.samplers.layerwise.preactivations import Preactivations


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
        integrator: Integrator,
        force: Force,
        ends: Sequence[Preactivations],
        blocks: list[Tensor],
    ) -> None:
        """`blocks` are where a force in half precision is checked."""
        self._integrator, self._force, self._ends = integrator, force, ends
        self._steering = integrator.steering(force, ends, blocks)

    def follow(
        self,
        start: Point,
        angles: Sequence[Tensor],
        steps: int,
        first: int = 0,
        last: int = 0,
    ) -> Point:
        """On the way, the features fade from those of one end into the next one's."""
        force = self._force._replace(ends=tuple(self._steering[first : last + 1]))
        end, work = self._integrator.run(list(start[:4]), angles, force, steps)
        scores = force.head.scores(self._ends[last].at(end[0]), end[1])
        return Point._make([*end, scores, start.work + work])
