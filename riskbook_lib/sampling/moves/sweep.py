"""The moves of all the weights at once, and which of them make a sweep.

Each fits a kernel, which is exact for any step, to what the last stage has shown.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Generator, Tensor

from riskbook_lib.sampling.devices import uniform_like
from riskbook_lib.sampling.moves import kernels
from riskbook_lib.sampling.moves.chains import Move, Outcome
from riskbook_lib.sampling.moves.kernels import Evaluate, State
from riskbook_lib.sampling.moves.modes import Gaussians
from riskbook_lib.sampling.moves.step_size import StepSize
from riskbook_lib.sampling.moves.trajectories import straightness

MOST_DIM_TO_HOP = 8  # in more, a hop is hardly ever accepted
MOST_DIM_FOR_EXTRAS = 32  # dilations, switches of mode and moves of subsets
_DILATIONS = 3  # for each move of the kernel, as few of them land in the basin
_RESCALINGS = 2  # in a sweep
_HEAVY_TAILS = 3.5  # a kurtosis; a Gaussian's is 3

Moved = tuple[State, Outcome]


@dataclass(frozen=True, eq=False)
class Tuning:
    """What a move may use beside the state. It stays fixed through a stage."""

    evaluate: Evaluate
    beta: float
    steps: Mapping[str, StepSize]
    widths: Tensor  # each coordinate's share of a full step
    axes: Tensor | None  # the coordinates' directions among the weights, if turned
    gaussian: tuple[Tensor, Tensor] | None  # the samples' mean and sd, if known
    modes: Gaussians | None
    earlier: Tensor  # the chains' positions as the stage began
    group_size: int
    best_known: Tensor | None
    trajectory: tuple[int, float]  # the main move's number of steps, and their size
    jitter: float  # a share of the usual random variation of a step
    forgiven: float  # the share of a gain in βR that warm-up lets pass
    tunes: bool  # whether anything will be fitted to this stage


def kernel_move(name: str, dim: int) -> Move:
    """The main move, by the name of its kernel."""
    if name == "hmc":
        return Move("kernel", _trajectory, essential=True)
    step = StepSize(min(1.0, 1.5 * dim**-0.5), most=2.5, target=0.3)
    kernel, longest = _WALKS[name]
    return Move("kernel", partial(_walk, kernel, longest), step, essential=True)


def barrier_moves(dim: int, groups: int, gradient: bool, basin: bool) -> list[Move]:
    """The moves that follow the main one, to cross barriers that no step could."""
    moves = []
    if MOST_DIM_TO_HOP < dim <= MOST_DIM_FOR_EXTRAS and not gradient:
        share = StepSize(0.25, most=1.0, target=0.3, order=1)
        moves.append(Move("subset", _subset, share))
    if dim <= MOST_DIM_TO_HOP and groups > 1:
        moves.append(Move("hop", _hop))
    if basin:
        moves += [Move("dilation", _dilate)] * _DILATIONS
    return moves


def rescalings(state: State, tuning: Tuning) -> list[Move]:
    """For a risk whose curvature differs between chains, as on a product of weights.

    A trajectory that suits the stiff chains hardly changes the others' risks. The sign
    is a force with heavier tails than a Gaussian well would give it.
    """
    if tuning.gaussian is None or state.gradient is None:
        return []
    squares = state.position.add(state.gradient, alpha=tuning.beta).square()
    kurtosis, shares = (
        squares.square().mean(0) / squares.mean(0).square(),
        _confined(tuning),
    )
    return [RESCALING] * _RESCALINGS * bool(shares @ (kurtosis - _HEAVY_TAILS) > 0)


def _confined(tuning: Tuning) -> Tensor:
    """For each coordinate, the share of the prior's variance that the risk removes."""
    assert tuning.gaussian is not None
    return (1 - tuning.gaussian[1].square()).clamp(min=0)


def _jitter(state: State, tuning: Tuning, generator: Generator) -> Tensor:
    """A random factor for the step, as (chains, 1) or (1, 1)."""
    dim = state.position.shape[1]
    # In many dimensions, a step for each chain would cost more than the move.
    like = state.risk if dim <= 32 else state.risk[:1]
    # Few dimensions leave room for scales that vary from place to place.
    reach = tuning.jitter * max(0.3, 1.5 / math.sqrt(dim))
    return (reach * (2 * uniform_like(like, generator) - 1)).exp()[:, None]


def _step(state: State, tuning: Tuning, generator: Generator, most: float) -> Tensor:
    size = tuning.trajectory[1] * _jitter(state, tuning, generator)
    return (size * tuning.widths).clamp_(max=most)


def _walk(
    kernel: Callable[..., tuple[State, Tensor]],
    longest: float,
    state: State,
    tuning: Tuning,
    generator: Generator,
) -> Moved:
    step = _step(state, tuning, generator, longest)
    state, accepted = kernel(state, tuning.evaluate, tuning.beta, step, generator)
    return state, Outcome(accepted, {"kernel": accepted})


def _trajectory(state: State, tuning: Tuning, generator: Generator) -> Moved:
    step, steps = _step(state, tuning, generator, math.pi / 2), tuning.trajectory[0]
    end = kernels.trajectory(
        state, tuning.evaluate, tuning.beta, step, generator, steps, tuning.gaussian
    )
    log_ratio = end.log_ratio
    if tuning.forgiven:
        # The error grows with the energy gained, so the exact test would hold a large
        # network at its minimum.
        gain = tuning.beta * (end.state.risk - state.risk)
        log_ratio = log_ratio + tuning.forgiven * gain.abs()
    chances = {}
    if tuning.tunes:
        each = kernels.chance(log_ratio)
        chances = {"kernel": each, "length": straightness(end, step, steps, each)}
    state, accepted = kernels.decide(state, end.state, log_ratio, generator)
    return state, Outcome(accepted, chances)


def _subset(state: State, tuning: Tuning, generator: Generator) -> Moved:
    """Long steps in a few weights, for a risk with walls across their axes."""
    axes, share = tuning.axes, tuning.steps["subset"].size
    sd = tuning.widths if axes is None else (axes * tuning.widths).norm(dim=1)
    step = (2 * _jitter(state, tuning, generator) * sd).clamp_(max=math.pi / 2)
    state, accepted = kernels.subset_pcn(
        state, tuning.evaluate, tuning.beta, step, generator, share, axes
    )
    return state, Outcome(accepted, {"subset": accepted})


def _hop(state: State, tuning: Tuning, generator: Generator) -> Moved:
    """Jump by the gap between two chains of other groups, as the stage began."""
    earlier, size = tuning.earlier, tuning.group_size
    chains, device = len(earlier), earlier.device
    after_own = (torch.arange(chains, device=device) // size + 1) * size
    picks = torch.randint(
        chains - size, (2, chains), generator=generator, device=device
    )
    first, second = (after_own + picks) % chains
    jump = earlier.index_select(0, first) - earlier.index_select(0, second)
    state, accepted = kernels.hop(state, tuning.evaluate, tuning.beta, jump, generator)
    return state, Outcome(accepted)


def _dilate(state: State, tuning: Tuning, generator: Generator) -> Moved:
    assert tuning.best_known is not None
    state, accepted = kernels.dilate(
        state, tuning.evaluate, tuning.beta, tuning.best_known, generator
    )
    return state, Outcome(accepted)


def _rescale(state: State, tuning: Tuning, generator: Generator) -> Moved:
    """Widen or narrow the directions that the risk confines, all at once."""
    assert tuning.gaussian is not None
    mean, confined = tuning.gaussian[0], _confined(tuning)
    step = tuning.steps["rescaling"].size * confined / confined.norm().clamp(min=1)
    state, accepted = kernels.rescale(
        state, tuning.evaluate, tuning.beta, step, generator, mean
    )
    return state, Outcome(accepted, {"rescaling": accepted})


def _switch(state: State, tuning: Tuning, generator: Generator) -> Moved:
    assert tuning.modes is not None
    state, accepted = kernels.switch_mode(
        state, tuning.evaluate, tuning.beta, tuning.modes, generator
    )
    return state, Outcome(accepted)


_WALKS = {
    "metropolis": (kernels.metropolis, math.inf),
    "pcn": (kernels.pcn, math.pi / 2),
}
SWITCH = Move("switch", _switch)  # ends each sweep, while several modes are known
RESCALING = Move("rescaling", _rescale, StepSize(1.0, most=2.0, target=0.45, order=1))
