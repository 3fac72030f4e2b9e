"""Delayed acceptance: walk on one minibatch, then test the walk on all the examples."""

import math
from functools import partial

import torch
from torch import Tensor

from riskbook_lib.networks.model.scoring import Examples, Scorer
from riskbook_lib.sampling.devices import normal_like
from riskbook_lib.sampling.likelihood import Likelihood
from riskbook_lib.sampling.moves import kernels
from riskbook_lib.sampling.moves.chains import Chains, Records
from riskbook_lib.sampling.moves.kernels import State
from riskbook_lib.sampling.moves.step_size import StepSize
from riskbook_lib.sampling.run.plan import Plan

_STEPS = 8  # on the batch, for each pass over all the examples
_WALKS = 2  # between two records


def _final_log_ratio(beta: float, first_gap: Tensor, last_gap: Tensor) -> Tensor:
    """A gap is the full risk minus the batch's, at one end of the walk.

    The walk is reversible for prior × exp(-β × batch risk), so its Hastings ratio
    leaves only the gaps. Appendix E of Belcher et al. omits the first.
    """
    return beta * (first_gap - last_gap)


class MinibatchChains(Chains):
    """Takes pCN steps on all the weights, on a fresh batch for each walk."""

    REQUIRED = ("position", "risk")

    def __init__(
        self, scorer: Scorer, plan: Plan, count: int, generator: torch.Generator
    ) -> None:
        super().__init__(plan, count, generator)
        self._scorer = scorer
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
        return self.state["position"]

    def select(self, parents: Tensor) -> None:
        self.state = {name: each[parents] for name, each in self.state.items()}

    def restart(self, position: Tensor) -> None:
        position = position.expand(self.count, -1).clone()
        risks = self._score(position, self._scorer.examples).risk
        self.state = {"position": position, "risk": risks}

    def sweep(self, likelihood: Likelihood, record: bool) -> Records:
        if likelihood.beta == 0:
            shaped = self._scorer.layout.centre.expand(self.count, -1)
            self.restart(normal_like(shaped, self._generator))
        else:
            for _ in range(_WALKS):
                self._walk(likelihood.beta)
        return {"risk": self.risks[None]}

    def _walk(self, beta: float) -> None:
        generator, examples = self._generator, self._scorer.examples
        # Every batch gives an exact move, so the chains may share one.
        y = examples.y
        order = torch.randperm(len(y), generator=generator, device=y.device)
        chosen = order[: self.batch_size]
        on_batch = partial(self._score, examples=examples.rows(chosen))

        angle = self.risks.new_full((), self.steps["kernel"].size)
        first = last = on_batch(self.position())
        stepped = torch.zeros_like(self.risks)
        for _ in range(_STEPS):
            last, accepted = kernels.pcn(last, on_batch, beta, angle, generator)
            self.steps["kernel"].note(accepted)
            stepped += accepted

        risks = self._score(last.position, examples).risk
        log_ratio = _final_log_ratio(beta, self.risks - first.risk, risks - last.risk)
        passed = kernels.accept(log_ratio, generator)
        self.steps["odds"].note(passed)
        self._accepted.append(passed * stepped / _STEPS)
        proposal = {"position": last.position, "risk": risks}
        self.state = {
            k: kernels.choose(passed, proposal[k], v) for k, v in self.state.items()
        }

    def _score(self, position: Tensor, examples: Examples) -> State:
        risks = self._scorer.mean_loss(position, examples, self._scorer.loss)
        if not risks.isfinite().all():
            raise ValueError(
                "The loss is NaN or infinite for weights that the prior allows. "
                "Clamp the loss, or narrow the prior."
            )
        return State(position, risks)
