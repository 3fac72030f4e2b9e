"""What every kind of chains has in common, including how it is saved."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from riskbook_lib.sampling.likelihood import Likelihood
from riskbook_lib.sampling.moves.step_size import StepSize
from riskbook_lib.sampling.run.plan import Plan

Records = dict[str, Tensor]  # each (records, chains, ...); "risk" is always there


class Chains(ABC):
    """A batch of chains with their moves. A sweep at β = 0 or a restart places them.

    Between stages, all that they know is in `state`, `steps` and `tallies`. The keys of
    these are part of the checkpoint's format, which book/manual/file-formats.md states.
    """

    REQUIRED: ClassVar[tuple[str, ...]]  # keys of `state`

    def __init__(self, plan: Plan, count: int, generator: torch.Generator) -> None:
        self.plan, self.count, self._generator = plan, count, generator
        self.state: dict[str, Tensor] = {}  # on the device
        self.steps: dict[str, StepSize] = {}
        self.tallies: dict[str, np.ndarray] = {}  # on the host
        self.best_known: Tensor | None = None
        self._accepted: list[Tensor] = []

    @property
    def risks(self) -> Tensor:
        return self.state["risk"]

    @abstractmethod
    def position(self) -> Tensor:
        """Each chain's whitened weights, as (chains, dim)."""

    @abstractmethod
    def restart(self, position: Tensor) -> None:
        """Put the chains at a whitened position: one for all, or one each."""

    @abstractmethod
    def sweep(self, likelihood: Likelihood, record: bool) -> Records:
        """Move every chain, leaving prior × likelihood invariant.

        A sweep that is not recorded may also adapt its steps.
        """

    def select(self, parents: Tensor) -> None:
        """Replace chain i by a copy of chain `parents[i]`."""
        self.restart(self.position()[parents])

    def adapt(self) -> None:
        for step in self.steps.values():
            step.adapt()

    def end_stage(self) -> float:
        """Adapt to the sweeps since the last call, and return their acceptance rate."""
        self.adapt()
        # Rounding can depend on the layout in memory, which a checkpoint does not keep.
        self.state = {name: each.contiguous() for name, each in self.state.items()}
        accepted, self._accepted = self._accepted, []
        return float(torch.cat(accepted).float().mean()) if accepted else 1.0

    def save(self) -> dict[str, np.ndarray]:
        """Valid from `end_stage` to the next sweep, which may change the arrays."""
        return (
            {f"state/{name}": each.cpu().numpy() for name, each in self.state.items()}
            | {f"step/{name}": np.array(s.size) for name, s in self.steps.items()}
            | {f"tally/{name}": each for name, each in self.tallies.items()}
        )

    def load(self, saved: Mapping[str, np.ndarray]) -> None:
        """Make new chains carry on, bit for bit, as those that were saved would."""
        for key, values in saved.items():
            part, _, name = key.partition("/")
            if part == "state":
                self.state[name] = torch.tensor(values, device=self._generator.device)
            elif part == "step":
                self.steps[name].size = float(values)
            elif part == "tally":
                self.tallies[name] = np.array(values)
        if missing := set(self.REQUIRED) - set(self.state):
            raise KeyError(f"state/{min(missing)}")
