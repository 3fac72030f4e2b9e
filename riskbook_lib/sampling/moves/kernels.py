"""Markov kernels for N(0, I) × exp(-βR), on a batch of chains.

Each maps a state to the next state and says which chains moved. `step` broadcasts
against the position, so every chain and coordinate may have its own.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riskbook_lib.sampling.devices import normal_like, uniform_like
from riskbook_lib.sampling.moves.modes import Gaussians


class State(NamedTuple):
    position: Tensor  # (chains, dim), in whitened coordinates
    risk: Tensor  # (chains,)
    gradient: Tensor | None = None  # of the risk; only split HMC needs it


Evaluate = Callable[[Tensor], State]
# From the share of a trajectory that is done, and the blocks there, fresh tensors.
Gradients = Callable[[Any, list[Tensor]], Sequence[Tensor]]
PhasePoint = tuple[list[Tensor], list[Tensor], list[Tensor]]  # blocks, momenta, power


def accept(log_ratio: Tensor, generator: torch.Generator) -> Tensor:
    """The Metropolis test. A NaN ratio, from a diverged trajectory, is a rejection."""
    return uniform_like(log_ratio, generator).log_() < log_ratio


def chance(log_ratio: Tensor) -> Tensor:
    """Of passing that test."""
    return log_ratio.clamp(max=0).exp().nan_to_num()


def choose(accepted: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """`new` for the chains that accepted and `old` for the others."""
    return torch.where(accepted.view(-1, *[1] * (new.ndim - 1)), new, old)


def gaussian_cost(old: Tensor, new: Tensor) -> Tensor:
    """(|new|² - |old|²) / 2."""
    if old.dtype == torch.float64:
        before, after = (
            torch.linalg.vector_norm(x.flatten(1), dim=1) for x in (old, new)
        )
        return (after - before) * (after + before) / 2
    # Slower, but a difference of two large sums would lose too many digits.
    return (new - old).mul_(new + old).flatten(1).sum(1) / 2


def decide(
    old: State, new: State, log_ratio: Tensor, generator: torch.Generator
) -> tuple[State, Tensor]:
    """The Metropolis test, and the state that it leaves."""
    accepted = accept(log_ratio, generator)
    gradient = None
    if old.gradient is not None and new.gradient is not None:
        gradient = choose(accepted, new.gradient, old.gradient)
    position = choose(accepted, new.position, old.position)
    return State(position, choose(accepted, new.risk, old.risk), gradient), accepted


def metropolis(
    state: State,
    evaluate: Evaluate,
    beta: float,
    step: Tensor,
    generator: torch.Generator,
) -> tuple[State, Tensor]:
    """The paper's random walk, with the prior added to its test."""
    jump = normal_like(state.position, generator).mul_(step)
    return hop(state, evaluate, beta, jump, generator)


def rotate_towards_prior(
    position: Tensor, angle: Tensor, generator: torch.Generator
) -> Tensor:
    """A proposal that is reversible for N(0, I), at any angle and dimension."""
    noise = normal_like(position, generator)
    return noise.mul_(angle.sin()).addcmul_(position, angle.cos())


def pcn(
    state: State,
    evaluate: Evaluate,
    beta: float,
    step: Tensor,
    generator: torch.Generator,
) -> tuple[State, Tensor]:
    """Preconditioned Crank-Nicolson: the proposal alone keeps the prior."""
    new = evaluate(rotate_towards_prior(state.position, step, generator))
    return decide(state, new, beta * (state.risk - new.risk), generator)


def subset_pcn(
    state: State,
    evaluate: Evaluate,
    beta: float,
    step: Tensor,
    generator: torch.Generator,
    share: float,
    axes: Tensor | None = None,
) -> tuple[State, Tensor]:
    """pCN on about this share of each chain's coordinates, and on one at least.

    The coordinates are those along the rows of `axes`, an orthogonal matrix.
    """
    lots = uniform_like(state.position, generator)
    chosen = lots <= lots.amin(1, keepdim=True).clamp_(min=share)
    old = state.position if axes is None else state.position @ axes.T
    change = rotate_towards_prior(old, step, generator).sub_(old).mul_(chosen)
    new = evaluate(state.position + (change if axes is None else change @ axes))
    return decide(state, new, beta * (state.risk - new.risk), generator)


def leapfrog_step(
    phase: PhasePoint,
    turns: Sequence[tuple[Tensor, Tensor]],
    angles: Sequence[Tensor],
    gradients: Gradients,
    progress: Any,
    share: float | Tensor,
) -> PhasePoint:
    """Turn by each (cos, sin), and give this share of a kick. It uses up `phase`."""
    blocks, momenta, power = phase
    for i, (cos, sin) in enumerate(turns):
        before, blocks[i] = blocks[i], (blocks[i] * cos).addcmul_(momenta[i], sin)
        momenta[i].mul_(cos).addcmul_(before, sin, value=-1)
        del before
    for i, gradient in enumerate(gradients(progress, blocks)):
        if isinstance(share, Tensor) or share != 1:
            gradient.mul_(share)
        # A kick's work is its impulse times the momentum half-way through it.
        momenta[i].addcmul_(gradient, angles[i], value=-0.5)
        power[i].addcmul_(gradient, momenta[i], value=-1)
        momenta[i].addcmul_(gradient, angles[i], value=-0.5)
    return blocks, momenta, power


def leapfrog(
    blocks: Sequence[Tensor],
    momenta: list[Tensor],
    angles: Sequence[Tensor],
    gradients: Gradients,
    steps: int,
    step: Callable[..., PhasePoint] = leapfrog_step,
) -> tuple[list[Tensor], Tensor]:
    """The one integrator: rotate exactly for N(0, I), and kick for the rest.

    Each block of coordinates turns by its own angle a step, and `momenta` change in
    place. `step` may be a compiled `leapfrog_step`.

    Rotations and kicks are reversible and keep volume, whatever function of the
    position `gradients` is. Returns the end of the trajectory and the work of its
    kicks: the growth of |position|²/2 + |momentum|²/2, but with fewer lost digits.
    """
    phase = list(blocks), momenta, [torch.zeros_like(block) for block in blocks]
    turns = [(angle.cos(), angle.sin()) for angle in angles]
    for i in range(steps + 1):
        share = 1.0 if 0 < i < steps else 0.5
        phase = step(phase, turns if i else (), angles, gradients, i / steps, share)
    blocks, momenta[:], power = phase
    work = [p.mul_(a).flatten(1).sum(1) for p, a in zip(power, angles, strict=True)]
    return blocks, sum(work[1:], work[0])


class Trajectory(NamedTuple):
    """A proposal. Its last three fields are in units of the Gaussian's widths."""

    state: State
    log_ratio: Tensor  # for the Metropolis test
    work: Tensor  # the part of the energy's growth that is not in βR
    start: Tensor
    position: Tensor
    momentum: Tensor


def trajectory(
    state: State,
    evaluate: Evaluate,
    beta: float,
    step: Tensor,
    generator: torch.Generator,
    steps: int = 1,
    gaussian: tuple[Tensor, Tensor] | None = None,
) -> Trajectory:
    """Split Hamiltonian Monte Carlo: rotate for a Gaussian, and kick for the rest.

    The Gaussian is the prior, or else (mean, sd) of something closer to the target.
    """
    new, start = state, state.position
    momentum = normal_like(start, generator)
    if gaussian is not None:
        mean, sd = gaussian
        start, pull, stiffness = (start - mean).div_(sd), mean * sd, sd.square() - 1

    def gradients(progress: float, blocks: list[Tensor]) -> list[Tensor]:
        nonlocal new
        (offset,) = blocks
        if progress:
            del new  # to free its memory
            new = evaluate(offset if gaussian is None else mean.addcmul(sd, offset))
        assert new.gradient is not None
        if gaussian is None:
            return [new.gradient * beta]
        return [pull.addcmul(stiffness, offset).addcmul_(new.gradient, sd, value=beta)]

    (end,), work = leapfrog([start], [momentum], [step], gradients, steps)
    if gaussian is not None:  # the test counts the prior, and not the fitted Gaussian
        work += gaussian_cost(state.position, new.position) - gaussian_cost(start, end)
    return Trajectory(
        new, beta * (state.risk - new.risk) - work, work, start, end, momentum
    )


def hop(
    state: State,
    evaluate: Evaluate,
    beta: float,
    jump: Tensor,
    generator: torch.Generator,
) -> tuple[State, Tensor]:
    """Try position + `jump`, which must be as likely as its opposite."""
    new = evaluate(state.position + jump)
    cost = gaussian_cost(state.position, new.position)
    return decide(state, new, beta * (state.risk - new.risk) - cost, generator)


def switch_mode(
    state: State,
    evaluate: Evaluate,
    beta: float,
    modes: Gaussians,
    generator: torch.Generator,
) -> tuple[State, Tensor]:
    """Map each chain affinely from its mode to the same place in a random one."""
    # Half the tries go by the Gaussians' masses, and half evenly, in case those err.
    chances = (modes.log_volumes - modes.energies).softmax(0) + 1 / len(modes.means)
    lots = 2 * uniform_like(state.risk, generator)
    aim = torch.searchsorted(chances[:-1].cumsum(0), lots)
    own, offsets = modes.locate(state.position)
    new = evaluate(modes.place(aim, offsets))
    gains = modes.log_volumes - chances.log()
    cost = gaussian_cost(state.position, new.position) + gains[own] - gains[aim]
    # From a point that belongs to a third mode, the inverse map is never tried.
    cost = cost.where(modes.locate(new.position)[0] == aim, math.inf)
    return decide(state, new, beta * (state.risk - new.risk) - cost, generator)


def dilate(
    state: State,
    evaluate: Evaluate,
    beta: float,
    centre: Tensor,
    generator: torch.Generator,
) -> tuple[State, Tensor]:
    """Redraw the distance from `centre`, evenly in its logarithm; keep the direction.

    It enters or leaves a narrow basin at `centre` in one move.
    """
    offset = state.position - centre
    dim = offset.shape[1]
    low, high = math.log(1e-4), (centre.norm() + math.sqrt(dim) + 3).log()
    now = offset.norm(dim=1).log()
    stretch = low + (high - low) * uniform_like(now, generator) - now
    # From outside the range there is no way back, so those chains stay.
    inside = (low < now) & (now < high)
    stretch = stretch.where(inside, 0)
    new = evaluate(torch.addcmul(centre, offset, stretch.exp()[:, None]))
    cost = gaussian_cost(state.position, new.position) - dim * stretch
    return decide(state, new, beta * (state.risk - new.risk) - cost, generator)


def rescale(
    state: State,
    evaluate: Evaluate,
    beta: float,
    step: Tensor,
    generator: torch.Generator,
    centre: Tensor,
) -> tuple[State, Tensor]:
    """Stretch each coordinate's offset from `centre` by exp(its step × one normal)."""
    stretch = normal_like(state.risk, generator)[:, None] * step
    new = evaluate(torch.addcmul(centre, state.position - centre, stretch.exp()))
    cost = gaussian_cost(state.position, new.position) - stretch.sum(1)
    return decide(state, new, beta * (state.risk - new.risk) - cost, generator)
