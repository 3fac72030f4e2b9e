"""The layer-by-layer moves. notebooks/network-sampler.py says why each is exact."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Generator, Tensor

from riskbook_lib.networks.samplers.layerwise.basis import Basis, step_widths
from riskbook_lib.networks.samplers.layerwise.bridge import cross
from riskbook_lib.networks.samplers.layerwise.course import Course, Point
from riskbook_lib.networks.samplers.layerwise.force import Force
from riskbook_lib.networks.samplers.layerwise.guide import Guide
from riskbook_lib.networks.samplers.layerwise.integrator import Integrator
from riskbook_lib.networks.samplers.layerwise.joint import Joint
from riskbook_lib.networks.samplers.layerwise.outputs import Outputs
from riskbook_lib.networks.samplers.layerwise.settings import MOST_STEPS, Sweep
from riskbook_lib.networks.samplers.layerwise.state import Layers, Network, offset_of
from riskbook_lib.sampling.devices import normal_like, uniform_like
from riskbook_lib.sampling.fast.replay import Replay
from riskbook_lib.sampling.likelihood import Likelihood
from riskbook_lib.sampling.moves.chains import Move, Outcome, Records
from riskbook_lib.sampling.moves.kernels import (
    accept,
    chance,
    choose,
    rotate_towards_prior,
)
from riskbook_lib.sampling.moves.step_size import StepSize

_BRIDGE = 0.7  # of the head's usual step
_REDRAW = math.pi / 2  # the angle that redraws the trunk

STEPS = {  # as a run begins
    "strong": StepSize(0.15, most=0.25, target=0.7),
    "leading": StepSize(0.15, most=0.25, target=0.7),
    "weak": StepSize(0.3, most=0.7, target=0.7),
    "joint": StepSize(0.15, most=0.25, target=0.7),
    "trunk": StepSize(_REDRAW, most=_REDRAW, target=0.35, order=2, inertia=5),
    # The surrogate's temperature τ, in the head's moves and in the joint move.
    "surrogate": StepSize(0.1, most=0.5, target=0.33, order=2),
    "joint_temperature": StepSize(0.1, most=0.5, target=0.45, order=2),
}

Moved = tuple[Layers, Outcome]


@dataclass(frozen=True)
class Tuning:
    """What a move may use beside the state."""

    network: Network
    sweep: Sweep
    likelihood: Likelihood
    guide: Guide | None
    integrator: Integrator
    replay: Replay | None = None  # if this tuning will last long enough to repay one

    def span(self, kind: str) -> slice:
        """The directions of this kind."""
        strong, leading = self.sweep.strong, self.sweep.leading
        ends = {"strong": (0, strong), "leading": (0, leading), "weak": (leading, None)}
        return slice(*ends[kind])

    def length(self, kind: str) -> int:
        """The steps in a trajectory of this kind."""
        most = self.sweep.longest if kind == "strong" else MOST_STEPS
        return self.network.steps[kind].quarter_turn(most)

    def record(self, outputs: Outputs) -> Records:
        """One row of records."""
        row = {"risk": outputs.risk} | self.likelihood.observe(outputs)
        return {name: values[None] for name, values in row.items()}


def head_move(kind: str, trajectories: int = 1) -> Move:
    return Move(kind, partial(_move_head, kind, trajectories), essential=True)


def _move_head(
    kind: str, trajectories: int, state: Layers, tuning: Tuning, generator: Generator
) -> Moved:
    """Move the directions of this kind, and record the end of each trajectory."""
    network, spread, span = tuning.network, state.basis.spread, tuning.span(kind)
    course = _course([state], tuning, span, spread)
    widths, now = step_widths(state.basis), network.now(state)
    tries, rows, chances = [], [], defaultdict(list)
    for _ in range(trajectories):
        angles = _angles(
            _jittered(state, tuning, generator, kind), widths, tuning, kind
        )
        end = course.follow(_start(state, span, generator), angles, tuning.length(kind))
        new = network.outputs(end.scores, spread)
        log_ratio, smooth_ratio = _log_ratios(tuning.likelihood, now, new, end.work)
        # A shorter step would mend only the part of the error that is its own.
        chances[kind].append(chance(smooth_ratio))
        chances["surrogate"].append(chance(-(log_ratio - smooth_ratio).abs()))
        tries.append(accept(log_ratio, generator))
        state = _with_head(state, tries[-1], span, end)
        now = network.now(state)
        rows.append(tuning.record(now))
    pooled = {name: torch.cat(values) for name, values in chances.items()}
    return state, Outcome(torch.cat(tries), pooled, joined(rows))


def _move_jointly(state: Layers, tuning: Tuning, generator: Generator) -> Moved:
    """One trajectory through all the weights, with gradients through the trunk."""
    network, likelihood = tuning.network, tuning.likelihood
    start, temperature = (
        network.position(state),
        network.steps["joint_temperature"].size,
    )
    parts = network.trunk, network.head, network.targets
    joint = Joint(*parts, likelihood, temperature, generator)
    size, levels = (
        _jittered(state, tuning, generator, "joint"),
        tuning.sweep.tempering_levels,
    )
    arguments = joint, start, size, tuning.length("joint"), levels
    if tuning.replay and tuning.replay.suits(
        "joint", partial(Joint.propose, *arguments)
    ):
        end = tuning.replay(Joint.propose, *arguments)
    else:
        end = Joint.propose(*arguments)
    outputs = network.outputs(end.scores, end.spread)
    log_ratio, _ = _log_ratios(likelihood, network.now(state), outputs, end.work)
    chances = {
        "joint": chance(-end.error),
        "joint_temperature": chance(-(log_ratio + end.error).abs()),
    }
    accepted = accept(log_ratio, generator)
    position = choose(accepted, end.position, start)
    state = network.place(position, state.directions, generator)
    return state, Outcome(accepted, chances, tuning.record(network.now(state)))


def _move_trunk(state: Layers, tuning: Tuning, generator: Generator) -> Moved:
    """Redraw part of the trunk, while the head keeps its coordinates."""
    network, old, span = tuning.network, state.basis, tuning.span("strong")
    new, work, rise = _propose_trunk(state, tuning, generator)

    # The bridge: the head moves while the old features fade into the new. What steers
    # it is the same in both directions.
    widths, spread = step_widths(old, new.basis), (old.spread * new.basis.spread).sqrt()
    size = _BRIDGE * _jittered(state, tuning, generator, "strong")
    now = network.now(state)

    def log_weight(point: Point, end: int) -> Tensor:
        outputs = network.outputs(point.scores, (old, new.basis)[end].spread)
        return _log_ratios(tuning.likelihood, now, outputs, point.work)[0]

    end, log_ratio = cross(
        _course([state, new], tuning, span, spread),
        _start(state, span, generator),
        _angles(size, widths, tuning, "strong"),
        tuning.sweep.bridge * tuning.length("strong"),
        tuning.sweep.window,
        log_weight,
        generator,
    )
    accepted = accept(log_ratio - work, generator)
    state = _with_head(state, accepted, span, end)._replace(
        trunk=choose(accepted, new.trunk, state.trunk),
        remainder=choose(accepted, new.remainder, state.remainder),
        offset=choose(accepted, new.offset, state.offset),
        basis=new.basis.where(accepted, old),
    )
    observed = {} if rise is None else {"rise": rise, "gain": log_ratio}
    return state, Outcome(accepted, {"trunk": chance(log_ratio - work)}, observed)


def _propose_trunk(
    state: Layers, tuning: Tuning, generator: Generator
) -> tuple[Layers, Tensor, Tensor | None]:
    """The state under a new trunk, the work of its kicks, and any rise they foresaw."""
    network, guide, basis = tuning.network, tuning.guide, state.basis
    angle = state.coordinates.new_full((), network.steps["trunk"].size)
    patterns, rise = network.patterns[: state.directions], None
    if guide:
        beta = tuning.likelihood.strength
        trunk, features, basis, work, rise = guide.propose(
            state.trunk, basis, patterns, angle, beta, generator
        )
    else:
        trunk = rotate_towards_prior(state.trunk, angle, generator)
        features, work = network.trunk.features(trunk), angle.new_zeros(())
        if trunk.numel():
            basis = Basis.of(features, patterns)
    # With noise in place of its coordinates, the layer is a draw from the prior.
    free = state.remainder + state.basis.lift(normal_like(state.coordinates, generator))
    free = rotate_towards_prior(free, angle, generator)
    remainder = free - basis.lift(basis.project(free))
    offset = offset_of(remainder, features)
    new = state._replace(trunk=trunk, remainder=remainder, offset=offset, basis=basis)
    return new, work, rise


def _course(ends: list[Layers], tuning: Tuning, span: slice, spread: Tensor) -> Course:
    network, likelihood, state = tuning.network, tuning.likelihood, ends[0]
    surrogate = float(likelihood.beta), network.steps["surrogate"].size, spread
    return Course(
        tuning.integrator,
        Force(network.head, network.targets, type(likelihood), *surrogate),
        [end.preactivations.holding(state.coordinates, span) for end in ends],
        [state.coordinates[:, :, span], state.upper],
    )


def _angles(size: Tensor, widths: Tensor, tuning: Tuning, kind: str) -> list[Tensor]:
    return [size[:, None] * widths[:, :, tuning.span(kind)], size * (kind != "weak")]


def _start(state: Layers, span: slice, generator: Generator) -> Point:
    """With fresh momenta."""
    blocks = state.coordinates[:, :, span], state.upper
    momenta = (normal_like(block, generator) for block in blocks)
    no_work = state.upper.new_zeros(len(state.upper))
    return Point._make([*blocks, *momenta, state.outputs, no_work])


def _jittered(state: Layers, tuning: Tuning, generator: Generator, kind: str) -> Tensor:
    """A step size for each chain, as (chains, 1)."""
    noise = uniform_like(state.basis.spread, generator)
    return tuning.network.steps[kind].size * (0.7 + 0.6 * noise[:, 0])


def _with_head(state: Layers, accepted: Tensor, span: slice, end: Point) -> Layers:
    coordinates = state.coordinates.clone()
    coordinates[:, :, span] = choose(accepted, end.coordinates, coordinates[:, :, span])
    return state._replace(
        coordinates=coordinates,
        upper=choose(accepted, end.upper, state.upper),
        outputs=choose(accepted, end.scores, state.outputs),
    )


def _log_ratios(
    likelihood: Likelihood, old: Outputs, new: Outputs, work: Tensor
) -> tuple[Tensor, Tensor]:
    """The Metropolis test's, and what it would be for the smooth surrogate."""
    gain = likelihood.log_factor(new) - likelihood.log_factor(old)
    gain = gain.where(new.scores.isfinite().all((1, 2)), -math.inf)
    return gain - work, likelihood.energy(old) - likelihood.energy(new) - work


def joined(rows: Sequence[Mapping[str, Tensor]]) -> Records:
    return {name: torch.cat([row[name] for row in rows]) for name in rows[0]}


JOINT = Move("joint", _move_jointly, essential=True)
TRUNK = Move("trunk", _move_trunk)
