"""The parts of a sampler: its settings, its moves, and the chains that make them."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskbook_lib.sampling.devices import to_numpy
from riskbook_lib.sampling.fast.path import Path
from riskbook_lib.sampling.fast.replay import Replay
from riskbook_lib.sampling.likelihood import Likelihood
from riskbook_lib.sampling.moves.step_size import StepSize
from riskbook_lib.sampling.run.plan import Plan
from riskbook_lib.sampling.run.stages import Phase

Records = dict[str, Tensor]  # each (records, chains, ...); "risk" is always there
_NEGLIGIBLE = 1e-3  # change in a risk, as a share of the risks' spread


class Outcome(NamedTuple):
    """What happened in a move."""

    accepted: Tensor  # whether each chain moved, for each of its tries
    chances: Mapping[str, Tensor] = {}  # of acceptance, by the step size that they tune
    observed: Mapping[str, Tensor] = {}  # whatever else the chains record or fit


class Move(NamedTuple):
    """`apply` maps (state, tuning, generator) to the next state and an Outcome."""

    name: str
    apply: Callable[[Any, Any, torch.Generator], tuple[Any, Outcome]]
    step: StepSize | None = None  # its own, as a run begins
    essential: bool = False  # chains are frozen if such moves are seldom accepted


class Sampler(ABC):
    """A way to move chains. Each kind is a frozen dataclass of its settings.

    A checkpoint keeps only the name, so retuning a sampler changes no saved format.
    """

    name: str

    @abstractmethod
    def chains(
        self, target: Any, plan: Plan, count: int, generator: torch.Generator
    ) -> "Chains": ...

    def memory(self, chains: int, dim: int, examples: int) -> float:
        """The numbers that its chains hold, beside those of a pass through a model."""
        return 12 * chains * dim  # a move makes about so many copies of the weights


class Choice(NamedTuple):
    sampler: Sampler
    plan: Plan
    reason: str
    slow: bool = False  # worth a warning, as a change to the model would help

    def chains(self, target: Any, count: int, generator: torch.Generator) -> "Chains":
        return self.sampler.chains(target, self.plan, count, generator)


class Chains(ABC):
    """A batch of chains. A sweep at β = 0 or a restart places them.

    Between stages, all that they know is in `state`, `fitted`, `steps` and `tallies`.
    """

    STATE: ClassVar[Any]  # a NamedTuple

    def __init__(
        self, plan: Plan, count: int, generator: torch.Generator, like: Tensor
    ) -> None:
        """`like` has the weights' device and type."""
        self.plan, self.count, self.generator = plan, count, generator
        self.state: Any = None  # where the chains are; only moves change it
        self.fitted: dict[str, Tensor] = {}  # what they have learnt of the landscape
        self.steps: dict[str, StepSize] = {}
        self.tallies: dict[str, np.ndarray] = {}  # like `fitted`, but on the host
        self.path = Path(self.tallies, like)
        self.replay = Replay(self.path, generator)  # until the moves next adapt
        self.best_known: Tensor | None = None
        self.phase = Phase.ADAPT  # of the stage under way
        self._accepted: dict[str, list[Tensor]] = defaultdict(list)
        self._essential: list[Tensor] = []

    @property
    def risks(self) -> Tensor:
        risks: Tensor = self.state.risk
        return risks

    @abstractmethod
    def position(self) -> Tensor:
        """Each chain's whitened weights, as (chains, dim)."""

    @abstractmethod
    def restart(self, position: Tensor) -> None:
        """Put the chains at a whitened position: one for all, or one each."""

    @abstractmethod
    def sweep(self, likelihood: Likelihood, record: bool) -> Records:
        """Make a list of moves, each of which leaves prior × likelihood invariant.

        A sweep that is not recorded may also adapt its steps.
        """

    def make(self, move: Move, tuning: Any) -> Outcome:
        """Make one move, and note how it went."""
        self.state, outcome = move.apply(self.state, tuning, self.generator)
        self._accepted[move.name].append(outcome.accepted)
        if move.essential:
            self._essential.append(outcome.accepted)
        for name, chances in outcome.chances.items():
            self.steps[name].note(chances)
        return outcome

    def select(self, parents: Tensor) -> None:
        """Replace chain i by a copy of chain `parents[i]`."""
        self._map_state(lambda values: values[parents])

    def adapt(self) -> None:
        for step in self.steps.values():
            step.adapt()
        self.replay.clear()

    def acceptance(self) -> float:
        """The share accepted of this stage's essential moves so far."""
        return _share(self._essential) if self._essential else 1.0

    def end_stage(self) -> tuple[float, dict[str, float]]:
        """Adapt to the sweeps since the last call, and say how many moves succeeded.

        Returns the share accepted of the essential moves, and that of each move.
        """
        self.adapt()
        self.path.end_stage()
        # Rounding can depend on the layout in memory, which a checkpoint does not keep.
        self._map_state(Tensor.contiguous)
        self.fitted = {name: each.contiguous() for name, each in self.fitted.items()}
        essential = self.acceptance()
        by_move = {name: _share(tries) for name, tries in self._accepted.items()}
        self._accepted, self._essential = defaultdict(list), []
        return essential, by_move

    def depths(self) -> Tensor:
        """(statistics, chains): what falls as chains cool, and lags when they do."""
        return self.risks[None]

    def deepen(self, depths: Tensor) -> None:  # noqa: B027
        """Take a trained start below these `depths`, where training fell short."""

    def implied_log_z(self, beta: float) -> float:
        """The least log Z(β) at which the chains could be in equilibrium, if known."""
        return -math.inf

    def save(self) -> dict[str, np.ndarray]:
        """Valid from `end_stage` to the next sweep, which may change the arrays."""
        tensors = self._state_tensors() | self.fitted
        return (
            {f"state/{name}": each.cpu().numpy() for name, each in tensors.items()}
            | {f"step/{name}": np.array(s.size) for name, s in self.steps.items()}
            | {f"tally/{name}": each for name, each in self.tallies.items()}
        )

    def load(self, saved: Mapping[str, np.ndarray]) -> None:
        """Make new chains carry on, bit for bit, as those that were saved would.

        The step of a move that was added since starts afresh.
        """
        for key, values in saved.items():
            part, _, name = key.partition("/")
            if part == "state":
                self.fitted[name] = torch.tensor(values, device=self.generator.device)
            elif part == "step" and name in self.steps:
                self.steps[name].size = float(values)
            elif part == "tally":
                self.tallies[name] = np.array(values)
        absent = self.STATE._field_defaults.keys() - self.fitted.keys()
        names = [name for name in self.STATE._fields if name not in absent]
        self.state = self.STATE(**{name: self.fitted.pop(name) for name in names})

    def belong_to(self, target: Any) -> bool:
        """Whether loaded chains have the risks here that they were saved with."""
        saved, found = to_numpy(self.risks), to_numpy(target.risk(self.position()))
        # Near equilibrium, the risks' spread is a nat or more at the chains' β.
        spread = np.subtract(*np.percentile(saved, [75, 25]))
        rounding = 30 * torch.finfo(target.dtype).eps * np.abs(saved)
        # On another processor, rounding may also carry a chain over a step in the risk.
        steps = 2.5 * (target.describe()["resolution"] or 0)
        same = np.abs(found - saved) <= _NEGLIGIBLE * spread + rounding + steps
        return bool(same.mean() >= 0.99)

    def _state_tensors(self) -> dict[str, Tensor]:
        return {k: v for k, v in self.state._asdict().items() if isinstance(v, Tensor)}

    def _map_state(self, function: Callable[[Tensor], Tensor]) -> None:
        changed = {name: function(v) for name, v in self._state_tensors().items()}
        self.state = self.state._replace(**changed)


def _share(accepted: list[Tensor]) -> float:
    return float(torch.cat(accepted).float().mean())
