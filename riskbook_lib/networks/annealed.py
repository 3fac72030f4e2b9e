"""Chains on prior × (1 - R)^m, which give the annealed risk without any entropy."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskbook_lib.networks.landscape import NetworkLandscape
from riskbook_lib.networks.samplers import choice
from riskbook_lib.networks.samplers.layerwise.likelihoods import Annealed
from riskbook_lib.networks.target import classifier_of
from riskbook_lib.sampling.moves.chains import Choice
from riskbook_lib.sampling.run.annealing import anneal, checked_settings
from riskbook_lib.sampling.run.plan import Plan, Settings
from riskbook_lib.sampling.run.schedule import Schedule
from riskbook_lib.sampling.run.stages import Request, Stage

__all__ = ["annealed_risks"]


def annealed_risks(
    landscape: NetworkLandscape,
    sizes: Sequence[float],
    *,
    sweeps: int,
    chains: int | None = None,
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
    executor: Executor | None = None,
) -> Tensor:
    """Each sweep's mean risk, as (sizes, sweeps, chains), for each m in `sizes`.

    The chains visit the sizes in turn, and at each discard as many sweeps as they
    keep. Nothing here checks that this is enough. The other arguments are those of
    `risk_entropy`.
    """
    target = classifier_of(landscape, "risk_entropy, and its curve's annealed_risk")
    if sweeps < 1 or len(sizes) == 0 or not all(0 < m < math.inf for m in sizes):
        raise ValueError(
            "sweeps and every one of the sizes must be positive and finite."
        )
    settings = checked_settings(target, seed, 1.0, chains, fewest_chains=1)
    schedule = _Sizes([float(m) for m in sizes], int(sweeps))
    _, *stages = anneal(target, schedule, settings, checkpoint, executor).stages
    means = [np.mean(np.split(stage.risks, sweeps), 1) for stage in stages]
    return torch.tensor(np.array(means), dtype=landscape.dtype, device="cpu")


@dataclass(frozen=True)
class _Sizes(Schedule):
    sizes: list[float]
    sweeps: int

    @property
    def arguments(self) -> dict[str, Any]:
        return {"method": "annealed_risks", "sizes": self.sizes, "sweeps": self.sweeps}

    def candidates(self, target: Any, settings: Settings) -> Iterator[Choice]:
        usual = choice.layerwise(target.scorer, settings)
        plan = replace(usual.plan, sweeps=self.sweeps, burn_in=self.sweeps)
        yield usual._replace(plan=plan)

    def after(self, stages: list[Stage], plan: Plan) -> Request | None:
        sizes = [0.0, *self.sizes][len(stages) :]
        return Request(Annealed(sizes[0])) if sizes else None

    def status(self, last: Stage) -> str:
        return f"sampled m={last.beta:g}"

    def work_left(self, stages: list[Stage], plan: Plan) -> float:
        return len(self.sizes) + 1 - len(stages)
