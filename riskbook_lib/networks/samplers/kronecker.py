"""Hamiltonian Monte Carlo on all the weights, with steps fitted to the force.

In equilibrium the mean of F Fᵀ, where F is the force, is the mean curvature. For each
weight matrix, the eigenvectors of its Kronecker factors mean(F Fᵀ) and mean(Fᵀ F) serve
as axes, and the mean squared force D along a pair of them sets the step, as 1/√(1 + D).
The prior looks the same along any axes, so the chains keep their positions along these.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.sampling.devices import normal_like, precise, uniform_like
from riskbook_lib.sampling.likelihood import Boltzmann, Likelihood
from riskbook_lib.sampling.moves import kernels
from riskbook_lib.sampling.moves.chains import Chains, Records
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


class KroneckerChains(Chains):
    """Chains on prior × exp(-βR), which start at the prior's centre."""

    REQUIRED = ("position", "risk", "gradient", "curvature")  # the last is D / β

    def __init__(
        self, scorer: Scorer, plan: Plan, count: int, generator: torch.Generator
    ) -> None:
        super().__init__(plan, count, generator)
        self._scorer, self._new_axes = scorer, False
        self.steps["kernel"] = StepSize(_LONGEST / 2, _LONGEST, target=0.8)
        self._sums: dict[str, Tensor] = {}  # over this stage of burn-in

    def position(self) -> Tensor:
        return self._whitened(self.state["position"])

    def restart(self, position: Tensor) -> None:
        position = position.expand(self.count, -1)
        if not self.state:  # safe steps: the force at a draw from the prior bounds D
            gradient = self._evaluate(normal_like(position, self._generator))[
                "gradient"
            ]
            bound = gradient.norm(dim=1).mean().nan_to_num()
            self.state["curvature"] = bound.repeat(position.shape[1])
        self.state |= self._evaluate(self._times(position, self._axes))

    def sweep(self, likelihood: Likelihood, record: bool) -> Records:
        if not self.state:
            self.restart(torch.zeros_like(self._scorer.layout.centre))
        beta, state, generator = likelihood.beta, self.state, self._generator
        burn_in = likelihood if isinstance(likelihood, BurnIn) else None
        steps, forgiven = (burn_in.steps, burn_in.forgiven) if burn_in else (STEPS, 0)
        # Sums of squares: of the gradient, its changes, and the position's changes.
        new, squares = state, self.risks.new_zeros(3, *state["position"].shape)

        def gradients(step: int, blocks: list[Tensor]) -> list[Tensor]:
            nonlocal new
            old, new = new, self._evaluate(blocks[0]) if step else state
            if step and burn_in:
                squares[0].addcmul_(
                    new["gradient"], new["gradient"], value=beta / steps
                )
                for total, key in zip(
                    squares[1:], ("gradient", "position"), strict=True
                ):
                    total.addcmul_(change := new[key] - old[key], change)
            return [beta * new["gradient"]]

        # Trajectories of one length could return some direction to where it began.
        size = self.steps["kernel"].size * (0.5 + uniform_like(self.risks, generator))
        angle = size[:, None] * (1 + beta * state["curvature"]).rsqrt()
        start = [state["position"]]
        _, work = kernels.leapfrog(start, [angle], gradients, steps, generator)
        gain = beta * (new["risk"] - self.risks)
        log_ratio = forgiven * gain.abs() - gain - work
        accepted = kernels.accept(log_ratio, generator)
        state |= {key: kernels.choose(accepted, new[key], state[key]) for key in new}
        self.steps["kernel"].note(kernels.chance(log_ratio))
        self._accepted.append(accepted)
        if burn_in:
            self.steps["kernel"].adapt()
        if burn_in and burn_in.refits:
            self._note(squares, accepted)
            self._new_axes = burn_in.new_axes
        spread = state["position"].square().mean(1)
        return {"risk": self.risks[None], "spread": spread[None]}

    def adapt(self) -> None:
        super().adapt()
        sums, self._sums, state = self._sums, {}, self.state
        if not sums:
            return
        count, old = sums.pop("count"), state["curvature"]
        force, rise, run = sums.pop("squares")
        # On a slope F² is too large, but the change in F for each step is not.
        fitted = torch.fmin(force / count, (rise / run).sqrt())
        state["curvature"] = fitted.maximum(old / _MOST_FALL).where(count > 0, old)
        state |= {key: total + state.get(key, 0) for key, total in sums.items()}
        if self._new_axes:
            self._fit_axes()

    def _evaluate(self, position: Tensor) -> dict[str, Tensor]:
        scorer, whitened = self._scorer, self._whitened(position)
        risk, gradient = scorer.loss_and_gradient(
            whitened, scorer.examples, scorer.loss
        )
        if gradient is None:
            raise ValueError(
                'This loss has no gradient. Use "cross-entropy", "squared-error" or '
                "another smooth function of the outputs."
            )
        gradient = self._times(gradient, self._axes)
        return {"position": position, "risk": risk, "gradient": gradient}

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
        return {k[5:]: axes for k, axes in self.state.items() if k.startswith("axes/")}

    def _whitened(self, position: Tensor) -> Tensor:
        return self._times(position, {key: axes.T for key, axes in self._axes.items()})

    def _note(self, squares: Tensor, accepted: Tensor) -> None:
        # A rejected trajectory may have diverged, so its forces do not count.
        terms = {"squares": squares.where(accepted[:, None], 0).sum(1)}
        terms["count"] = accepted.sum()
        for key, view in self._sides(self.state["gradient"]):
            rows = view.flatten(0, 1)
            terms[f"factor/{key}"] = rows.T @ rows
        self._sums = {key: term + self._sums.get(key, 0) for key, term in terms.items()}

    def _fit_axes(self) -> None:
        state, old, turns = self.state, self._axes, {}
        for key, _ in self._sides(state["position"]):
            factor = state[f"factor/{key}"]
            values, turn = (a.to(factor) for a in torch.linalg.eigh(precise(factor)))
            turns[key], state[f"axes/{key}"] = turn, old[key] @ turn if old else turn
            state[f"factor/{key}"] = _MEMORY * values.diag()
        for name in ("position", "gradient"):
            state[name] = self._times(state[name], turns)
        shares = {key: turn.square() for key, turn in turns.items()}
        state["curvature"] = self._times(state["curvature"][None], shares)[0]
