"""The one adapter of step sizes."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class StepSize:
    """A size, up to `most`, that is tuned towards an acceptance rate of `target`.

    It supposes that -log(rate) grows as size^order. A few trials say little, so they
    are pooled with `inertia` imagined ones that are on target.
    """

    size: float
    most: float
    target: float
    order: float = 3
    inertia: int = 1
    _chances: list[Tensor] = field(default_factory=list, init=False)

    def quarter_turn(self, most: int) -> int:
        """Leapfrog steps of this angle after which a Gaussian's position is fresh."""
        return max(1, min(round(math.pi / 2 / self.size), most))

    def note(self, chances: Tensor) -> None:
        """Each chain's chance of accepting a move, or whether it did."""
        self._chances.append(chances.float())

    def adapt(self) -> None:
        if not self._chances:
            return
        chances, self._chances = torch.cat(self._chances), []
        successes = float(chances.sum()) + self.inertia * self.target
        rate = successes / (len(chances) + self.inertia)
        ratio = math.log(self.target) / math.log(min(max(rate, 0.01), 0.99))
        self.size = min(self.size * min(ratio ** (1 / self.order), 2.0), self.most)
