"""Split HMC in the first dense layer's coordinates and the layers above it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riskbook_lib.networks.samplers.layerwise.force import Force, in_parts
from riskbook_lib.networks.samplers.layerwise.preactivations import Preactivations
from riskbook_lib.sampling.fast.arguments import Arguments
from riskbook_lib.sampling.fast.fusion import Fused
from riskbook_lib.sampling.fast.path import FUSION, KICKS, Path, beyond_rounding
from riskbook_lib.sampling.fast.replay import Replay
from riskbook_lib.sampling.moves.kernels import (
    PhasePoint,
    gaussian_cost,
    leapfrog,
    leapfrog_step,
)

_NEGLIGIBLE = 0.1  # a force or its work, where the prior's are about 1 for each weight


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


class Integrator:
    """Runs the head's trajectories, by as much of the fast path as has passed."""

    def __init__(self, path: Path, generator: torch.Generator) -> None:
        self.path, self.replay = path, Replay(path, generator)
        self._fused = Fused(leapfrog_step)

    def run(
        self, start: Point, angles: Sequence[Tensor], force: Force, steps: int
    ) -> tuple[list[Tensor], Tensor]:
        """The end's blocks and momenta, and the work."""
        phase, fused = list(start[:4]), False
        if self.path.is_open(FUSION):
            case = Arguments(phase, force).signature
            fault = partial(self._fusion_fault, phase, angles, force)
            fused = self.path.allows(FUSION, case, fault)
        arguments = phase, angles, force, steps, self._fused_step if fused else None
        if self.replay.suits("head", lambda: force(0.0, phase[:2])):
            return self.replay(_trajectory, *arguments)
        return _trajectory(*arguments)

    def _fused_step(
        self, phase: PhasePoint, turns: Any, angles: Sequence[Tensor], *others: Any
    ) -> PhasePoint:
        # The first kick must round as the last does, so it too follows a turn: of zero.
        turns = turns or [(torch.ones_like(a), torch.zeros_like(a)) for a in angles]
        stepped: PhasePoint = self._fused(phase, turns, angles, *others)
        return stepped

    def _fusion_fault(
        self, phase: list[Tensor], angles: Sequence[Tensor], force: Force
    ) -> str | None:
        """Compares what one step changes, and how well its work accounts for that."""

        def effects(step: Any) -> list[Tensor]:
            end, work = _trajectory(phase, angles, force, 1, step)
            growth = sum(map(gaussian_cost, phase, end))
            return [work, growth - work, *map(torch.sub, end, phase)]

        found, expected = effects(self._fused_step), effects(None)
        return beyond_rounding(found, expected, _NEGLIGIBLE)


def _trajectory(
    phase: list[Tensor], angles: Sequence[Tensor], force: Any, steps: int, step: Any
) -> tuple[list[Tensor], Tensor]:
    momenta = [each.clone() for each in phase[2:]]
    step = step or leapfrog_step
    blocks, work = leapfrog(phase[:2], momenta, angles, force, steps, step)
    return blocks + momenta, work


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
        ready, path = [force.head.for_kicks(end) for end in ends], integrator.path

        def fault() -> str | None:
            found, expected = (
                force._replace(ends=(end,))(0.0, blocks)
                for end in (in_parts(ready[0]), ready[0])
            )
            return beyond_rounding(found, expected, _NEGLIGIBLE)

        halved = path.allows(KICKS, ends[0].features.shape, fault)
        prepare = in_parts if halved else Preactivations.for_kicks
        self._steering = [prepare(end) for end in ready]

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
        end, work = self._integrator.run(start, angles, force, steps)
        scores = force.head.scores(self._ends[last].at(end[0]), end[1])
        return Point._make([*end, scores, start.work + work])
