"""The head's trajectories, by as much of the fast path as has passed its checks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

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


class Integrator:
    def __init__(self, path: Path, generator: torch.Generator) -> None:
        self.path, self.replay = path, Replay(path, generator)
        self._fused = Fused(leapfrog_step)

    def steering(
        self, force: Force, ends: Sequence[Preactivations], blocks: list[Tensor]
    ) -> list[Preactivations]:
        """The ends as kicks read them: in half precision, if it passes at `blocks`."""
        ready = [force.head.prepared(end) for end in ends]

        def fault() -> str | None:
            found, expected = (
                force._replace(ends=(end,))(0.0, blocks)
                for end in (in_parts(ready[0]), ready[0])
            )
            return beyond_rounding(found, expected, _NEGLIGIBLE)

        halved = self.path.allows(KICKS, ends[0].features.shape, fault)
        return [in_parts(end) if halved else end.in_bfloat16() for end in ready]

    def run(
        self, phase: list[Tensor], angles: Sequence[Tensor], force: Force, steps: int
    ) -> tuple[list[Tensor], Tensor]:
        """From two blocks and their momenta, those at the end, and the work."""
        step: Any = leapfrog_step
        if self.path.is_open(FUSION):
            case = Arguments(phase, force).signature
            fault = partial(self._fusion_fault, phase, angles, force)
            step = self._fused_step if self.path.allows(FUSION, case, fault) else step
        arguments = phase, angles, force, steps, step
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

        found, expected = effects(self._fused_step), effects(leapfrog_step)
        return beyond_rounding(found, expected, _NEGLIGIBLE)


def _trajectory(
    phase: list[Tensor], angles: Sequence[Tensor], force: Any, steps: int, step: Any
) -> tuple[list[Tensor], Tensor]:
    momenta = [each.clone() for each in phase[2:]]
    blocks, work = leapfrog(phase[:2], momenta, angles, force, steps, step)
    return blocks + momenta, work
