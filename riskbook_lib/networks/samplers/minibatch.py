"""Delayed acceptance: walk on one minibatch, then test the walk on all the examples."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riskbook_lib.networks.model.examples import Examples
from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.sampling.devices import normal_like
from riskbook_lib.sampling.fast.path import REPLAY
from riskbook_lib.sampling.likelihood import Likelihood
from riskbook_lib.sampling.moves import kernels
from riskbook_lib.sampling.moves.chains import Chains, Move, Outcome, Records, Sampler
from riskbook_lib.sampling.moves.kernels import State
from riskbook_lib.sampling.moves.step_size import StepSize
from riskbook_lib.sampling.run.plan import Plan


def _final_log_ratio(beta: float, first_gap: Tensor, last_gap: Tensor) -> Tensor:
    """A gap is the full risk minus the batch's, at one end of the walk.

    The walk is reversible for prior × exp(-β × batch risk), so its Hastings ratio
    leaves only the gaps. Appendix E of Belcher et al. omits the first.
    """
    return beta * (first_gap - last_gap)


@dataclass(frozen=True)
class Minibatch(Sampler):
    """Takes pCN steps on all the weights, on a fresh batch for each walk."""

    steps: int = 8  # on the batch, for each pass over all the examples
    walks: int = 2  # in a sweep

    name = "minibatch"

    def chains(
        self, target: Any, plan: Plan, count: int, generator: torch.Generator
    ) -> Chains:
        return MinibatchChains(self, target.scorer, plan, count, generator)


class Tuning(NamedTuple):
    scorer: Scorer
    beta: float
    batch_size: int
    angle: float
    steps: int


def _walk(
    state: State, tuning: Tuning, generator: torch.Generator
) -> tuple[State, Outcome]:
    scorer, beta, y = tuning.scorer, tuning.beta, tuning.scorer.examples.y
    # Every batch gives an exact move, so the chains may share one.
    order = torch.randperm(len(y), generator=generator, device=y.device)
    on_batch = partial(_score, scorer, scorer.examples.rows(order[: tuning.batch_size]))

    angle, stepped = state.risk.new_full((), tuning.angle), []
    first = last = on_batch(state.position)
    for _ in range(tuning.steps):
        last, accepted = kernels.pcn(last, on_batch, beta, angle, generator)
        stepped.append(accepted)

    new = _score(scorer, scorer.examples, last.position)
    log_ratio = _final_log_ratio(beta, state.risk - first.risk, new.risk - last.risk)
    state, passed = kernels.decide(state, new, log_ratio, generator)
    steps = torch.stack(stepped)
    chances = {"kernel": steps.flatten(), "odds": passed}
    return state, Outcome((steps & passed).flatten(), chances)


def _score(scorer: Scorer, examples: Examples, position: Tensor) -> State:
    risks = scorer.mean_loss(position, examples, scorer.loss)
    if not risks.isfinite().all():
        raise ValueError(
            "The loss is NaN or infinite for weights that the prior allows. "
            "Clamp the loss, or narrow the prior."
        )
    return State(position, risks)


_WALK = Move("walk", _walk, essential=True)


class MinibatchChains(Chains):
    STATE = State

    def __init__(
        self,
        sampler: Minibatch,
        scorer: Scorer,
        plan: Plan,
        count: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__(plan, count, generator, scorer.layout.centre)
        self.path.rule_out(REPLAY, "minibatch moves are not captured")
        self._sampler, self._scorer = sampler, scorer
        self.steps["kernel"] = StepSize(math.pi / 4, math.pi / 2, target=0.3)
        # Examples left out for each one in the batch. The final test fails about as
        # often as the gap's standard deviation, which grows as the root of these odds.
        self.steps["odds"] = StepSize(
            7.0, len(scorer.examples.y), target=0.6, order=0.5
        )

    @property
    def batch_size(self) -> int:
        return math.ceil(len(self._scorer.examples.y) / (1 + self.steps["odds"].size))

    def position(self) -> Tensor:
        position: Tensor = self.state.position
        return position

    def restart(self, position: Tensor) -> None:
        position = position.expand(self.count, -1).clone()
        self.state = _score(self._scorer, self._scorer.examples, position)

    def sweep(self, likelihood: Likelihood, record: bool) -> Records:
        if likelihood.beta == 0:
            shaped = self._scorer.layout.centre.expand(self.count, -1)
            self.restart(normal_like(shaped, self.generator))
        else:
            walk = self.batch_size, self.steps["kernel"].size, self._sampler.steps
            for _ in range(self._sampler.walks):
                self.make(_WALK, Tuning(self._scorer, likelihood.beta, *walk))
        return {"risk": self.risks[None]}
