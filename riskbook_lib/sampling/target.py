"""What the annealer asks of a landscape."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from riskbook_lib.sampling.devices import normal_like, resolve_device
from riskbook_lib.sampling.moves.chains import Chains
from riskbook_lib.sampling.run.plan import Plan, Settings


class Target(ABC):
    """A risk of whitened positions (chains, dim), on which the prior is N(0, I)."""

    _KERNELS: ClassVar[tuple[str, ...]] = ("auto", "metropolis", "pcn", "hmc")

    dim: int
    dtype: torch.dtype
    device: torch.device
    _asked_device: str | torch.device
    _has_holdout = False
    _trains = False  # whether `_reverse_start` finds anything

    @abstractmethod
    def _risk(self, position: Tensor) -> Tensor: ...

    def _holdout_risk(self, position: Tensor) -> Tensor:
        raise NotImplementedError

    @abstractmethod
    def _weights(self, position: Tensor) -> Tensor: ...

    @abstractmethod
    def _whiten(self, best_known: Any) -> Tensor:
        """The whitened position of a point that the user gave."""

    @abstractmethod
    def _plan(self, settings: Settings) -> Plan:
        """The one place that picks a sampler. It refuses a run that would not fit."""

    @abstractmethod
    def _make_chains(
        self, plan: Plan, count: int, generator: torch.Generator
    ) -> Chains: ...

    def _reverse_start(
        self, risks: Tensor, generator: torch.Generator
    ) -> Tensor | None:
        """Positions to beat these chains' risks, if the landscape can search."""
        return None

    @abstractmethod
    def _describe(self) -> dict[str, Any]:
        """Plain facts to keep with a curve. `resolution` is 1/n for a 0-1 risk."""

    @abstractmethod
    def _probe(self) -> list[float]:
        """Risks at fixed points, by which a checkpoint knows its landscape."""

    @abstractmethod
    def _tensors_on(self, device: torch.device) -> dict[str, Any]:
        """Those attributes that hold tensors, moved to `device`."""

    def _prior_draws(self, count: int, generator: torch.Generator) -> Tensor:
        like = torch.empty((), dtype=self.dtype, device=self.device)
        return normal_like(like.expand(count, self.dim), generator)

    def __getstate__(self) -> dict[str, Any]:
        host = torch.device("cpu")
        return vars(self) | self._tensors_on(host) | {"device": host}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker uses the device that it finds on its own machine."""
        vars(self).update(state)
        self.device = resolve_device(self._asked_device, self.dtype)
        vars(self).update(self._tensors_on(self.device))
