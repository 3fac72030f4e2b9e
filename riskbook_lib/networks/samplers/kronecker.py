"""Hamiltonian Monte Carlo on all the weights, with steps fitted to the force.

In equilibrium the mean of F Fᵀ, where F is the force, is the mean curvature. For each
weight matrix, the eigenvectors of its Kronecker factors mean(F Fᵀ) and mean(Fᵀ F) serve
as axes, and the mean squared force D along a pair of them sets the step, as 1/√(1 + D).
The prior looks the same along any axes, so the chains keep their positions along these.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.sampling.devices import normal_like, precise, uniform_like
from riskbook_lib.sampling.likelihood import Boltzmann, Likelihood
from riskbook_lib.sampling.moves import kernels
from riskbook_lib.sampling.moves.chains import Chains, Move, Outcome, Records, Sampler
from riskbook_lib.sampling.moves.kernels import State
from riskbook_lib.sampling.moves.step_size import StepSize
from riskbook_lib.sampling.run.plan import Plan

STEPS = 8  # of a trajectory
_LONGEST = 0.25  # step; a trajectory then turns a Gaussian by a third of a circle
_MOST_AXES = 2048  # a longer side of a matrix keeps the axes that it has
_MOST_FALL = 32  # of D at one fit: a direction yet to warm up feels too little force
_MEMORY = 0.3  # the weight that a factor keeps once it has given its axes


@dataclass(frozen=True)
class BurnIn(Boltzmann):
    """A stage that tunes the step size. After it, D and the axes may be refitted.

    Leapfrog's error grows with the energy gained, so the exact test would hold a large
    network at its minimum. This one forgives a share of the gain, and is not exact.
    """

    forgiven: float = 0.1
    refits: bool = True
    new_axes: bool = False
    steps: int = STEPS


@dataclass(frozen=True)
class Kronecker(Sampler):
    shapes: tuple[torch.Size, ...]  # of the sampled parameters

    name = "kronecker"

    def chains(
        self, target: Any, plan: Plan, count: int, generator: torch.Generator
    ) -> Chains:
        return KroneckerChains(target.scorer, plan, count, generator)

    def memory(self, chains: int, dim: int, examples: int) -> float:
        rows = [shape[0] if len(shape) > 1 else 1 for shape in self.shapes]
        columns = [s.numel() // n for s, n in zip(self.shapes, rows, strict=True)]
        squares = [side**2 for side in rows + columns if side <= _MOST_AXES] or [0]
        # Each side has axes and a factor, and sums of both; `eigh` works in float64.
        factors = 7 * sum(squares) + 8 * max(squares)
        return super().memory(chains, dim, examples) + 6 * chains * dim + factors


class Tuning(NamedTuple):
    evaluate: kernels.Evaluate
    stage: BurnIn
    size: float
    curvature: Tensor


def _trajectory(
    state: State, tuning: Tuning, generator: torch.Generator
) -> tuple[State, Outcome]:
    stage, beta, path = tuning.stage, tuning.stage.beta, deque([state], maxlen=2)
    # Sums of squares: of the gradient, its changes, and the position's changes.
    squares = state.risk.new_zeros(3 * stage.refits, *state.position.shape)

    def gradients(step: int, blocks: list[Tensor]) -> list[Tensor]:
        if step:
            path.append(tuning.evaluate(blocks[0]))
        old, new = path[0], path[-1]
        assert old.gradient is not None and new.gradient is not None
        if step and stage.refits:
            squares[0].addcmul_(new.gradient, new.gradient, value=beta / stage.steps)
            squares[1].addcmul_(rise := new.gradient - old.gradient, rise)
            squares[2].addcmul_(run := new.position - old.position, run)
        return [beta * new.gradient]

    # Trajectories of one length could return some direction to where it began.
    size = tuning.size * (0.5 + uniform_like(state.risk, generator))
    angle = size[:, None] * (1 + beta * tuning.curvature).rsqrt()
    start = [state.position]
    _, work = kernels.leapfrog(start, [angle], gradients, stage.steps, generator)
    gain = beta * (path[-1].risk - state.risk)
    log_ratio = stage.forgiven * gain.abs() - gain - work
    state, accepted = kernels.decide(state, path[-1], log_ratio, generator)
    chances = {"kernel": kernels.chance(log_ratio)}
    return state, Outcome(accepted, chances, {"squares": squares})


_TRAJECTORY = Move("kernel", _trajectory, essential=True)


class KroneckerChains(Chains):
    """Chains on prior × exp(-βR), which start at the prior's centre."""

    STATE = State

    def __init__(
        self, scorer: Scorer, plan: Plan, count: int, generator: torch.Generator
    ) -> None:
        super().__init__(plan, count, generator)
        self._scorer, self._new_axes = scorer, False
        self.steps["kernel"] = StepSize(_LONGEST / 2, _LONGEST, target=0.8)
        self._sums: dict[str, Tensor] = {}  # over this stage of burn-in

    def position(self) -> Tensor:
        return self._whitened(self.state.position)

    def restart(self, position: Tensor) -> None:
        position = position.expand(self.count, -1)
        if not self.fitted:  # safe steps: the force at a draw from the prior bounds D
            gradient = self._evaluate(normal_like(position, self.generator)).gradient
            assert gradient is not None
            bound = gradient.norm(dim=1).mean().nan_to_num()
            self.fitted["curvature"] = bound.repeat(position.shape[1])  # D / β
        self.state = self._evaluate(self._times(position, self._axes))

    def sweep(self, likelihood: Likelihood, record: bool) -> Records:
        if self.state is None:
            self.restart(torch.zeros_like(self._scorer.layout.centre))
        exact = BurnIn(likelihood.beta, forgiven=0.0, refits=False)
        stage = likelihood if isinstance(likelihood, BurnIn) else exact
        step, curvature = self.steps["kernel"], self.fitted["curvature"]
        tuning = Tuning(self._evaluate, stage, step.size, curvature)
        outcome = self.make(_TRAJECTORY, tuning)
        if stage is not exact:
            step.adapt()
        if stage.refits:
            self._note(outcome.observed["squares"], outcome.accepted)
            self._new_axes = stage.new_axes
        spread = self.state.position.square().mean(1)
        return {"risk": self.risks[None], "spread": spread[None]}

    def adapt(self) -> None:
        super().adapt()
        sums, self._sums, fitted = self._sums, {}, self.fitted
        if not sums:
            return
        count, old = sums.pop("count"), fitted["curvature"]
        force, rise, run = sums.pop("squares")
        # On a slope F² is too large, but the change in F for each step is not.
        new = torch.fmin(force / count, (rise / run).sqrt())
        fitted["curvature"] = new.maximum(old / _MOST_FALL).where(count > 0, old)
        fitted |= {key: total + fitted.get(key, 0) for key, total in sums.items()}
        if self._new_axes:
            self._fit_axes()

    def _evaluate(self, position: Tensor) -> State:
        scorer, whitened = self._scorer, self._whitened(position)
        risk, gradient = scorer.loss_and_gradient(
            whitened, scorer.examples, scorer.loss
        )
        if gradient is None:
            raise ValueError(
                'This loss has no gradient. Use "cross-entropy", "squared-error" or '
                "another smooth function of the outputs."
            )
        return State(position, risk, self._times(gradient, self._axes))

    def _sides(self, flat: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Views of each parameter as a matrix and as its transpose, with their keys."""
        for name, piece in self._scorer.layout.split(flat).items():
            matrix = piece.view(len(flat), piece.shape[1] if piece.ndim > 1 else 1, -1)
            for side, view in (("right", matrix), ("left", matrix.mT)):
                if 1 < view.shape[2] <= _MOST_AXES:
                    yield f"{name}/{side}", view

    def _times(self, flat: Tensor, matrices: Mapping[str, Tensor]) -> Tensor:
        flat = flat.clone(memory_format=torch.contiguous_format)
        for key, view in self._sides(flat) if matrices else ():
            view.copy_(view.contiguous() @ matrices[key])
        return flat

    @property
    def _axes(self) -> dict[str, Tensor]:
        return {k[5:]: axes for k, axes in self.fitted.items() if k.startswith("axes/")}

    def _whitened(self, position: Tensor) -> Tensor:
        return self._times(position, {key: axes.T for key, axes in self._axes.items()})

    def _note(self, squares: Tensor, accepted: Tensor) -> None:
        # A rejected trajectory may have diverged, so its forces do not count.
        terms = {"squares": squares.where(accepted[:, None], 0).sum(1)}
        terms["count"] = accepted.sum()
        for key, view in self._sides(self.state.gradient):
            rows = view.flatten(0, 1)
            terms[f"factor/{key}"] = rows.T @ rows
        self._sums = {key: term + self._sums.get(key, 0) for key, term in terms.items()}

    def _fit_axes(self) -> None:
        fitted, old, turns = self.fitted, self._axes, {}
        for key, _ in self._sides(self.state.position):
            factor = fitted[f"factor/{key}"]
            values, turn = (a.to(factor) for a in torch.linalg.eigh(precise(factor)))
            turns[key], fitted[f"axes/{key}"] = turn, old[key] @ turn if old else turn
            fitted[f"factor/{key}"] = _MEMORY * values.diag()
        self._map_state(
            lambda rows: self._times(rows, turns) if rows.ndim > 1 else rows
        )
        shares = {key: turn.square() for key, turn in turns.items()}
        fitted["curvature"] = self._times(fitted["curvature"][None], shares)[0]
