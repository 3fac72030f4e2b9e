"""The one place that picks a network's sampler, says why, and sizes its run."""

import math
from collections.abc import Iterator
from dataclasses import replace

from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.networks.samplers.layerwise import settings as presets
from riskbook_lib.networks.samplers.layerwise.chains import Layerwise
from riskbook_lib.networks.samplers.layerwise.guide import BATCH
from riskbook_lib.networks.samplers.minibatch import Minibatch
from riskbook_lib.sampling import memory
from riskbook_lib.sampling.moves.all_weights import AllWeights, all_weights
from riskbook_lib.sampling.moves.chains import Choice, Sampler
from riskbook_lib.sampling.moves.trajectories import Trajectories
from riskbook_lib.sampling.run.plan import (
    MOST_POPULATIONS,
    Plan,
    Settings,
    resampling_plan,
)
from riskbook_lib.sampling.target import Target

_CHEAP_HEAD, _CHEAP_PASS = 2**20, 2**22  # numbers that a chain touches in them
_HEAVY_HEAD, _HEAVY_PASS = 2**17, 2**24  # from which half precision repays its set-up
_WIDE = 512  # units; with more, the layers above can follow most of a change alone
_GPU_BATCH = 2**23  # numbers, at which a GPU's kernel takes longer than its launch
_GPU_CHAINS = 8, 128  # the fewest that are worth a GPU, and the most that the fit likes


def candidates(target: Target, scorer: Scorer, settings: Settings) -> Iterator[Choice]:
    """The samplers that could run on this model, best first."""
    by_layer = settings.kernel == "auto" and not scorer.head_obstacle
    # With a gradient for every weight, a small model needs no special moves.
    if by_layer and (not scorer.small or scorer.loss.counts_errors):
        yield layerwise(scorer, settings, curve=not settings.for_draws)
    plan = _plan_for_all_weights(scorer, settings)
    if settings.kernel == "minibatch":
        yield Choice(Minibatch(), plan, 'kernel="minibatch" was asked for.')
        return
    require_memory(scorer, AllWeights("hmc"), plan)  # before a gradient is tried
    slow = settings.kernel == "auto" and not scorer.small
    why = " The model is small, so all weights move together."
    if slow:
        why = (
            f" The fast layer-by-layer moves do not apply: {scorer.head_obstacle}. All "
            "weights will move together, which is exact but slow."
        )
    for choice in all_weights(target, plan, settings):
        reason = choice.reason + why * (settings.kernel == "auto")
        yield choice._replace(reason=reason, slow=slow)
    if by_layer:
        yield layerwise(scorer, settings, curve=not settings.for_draws)


def _plan_for_all_weights(scorer: Scorer, settings: Settings) -> Plan:
    if scorer.small:
        numbers, most = (_GPU_BATCH, 2048) if scorer.batched_on_gpu else (2**19, 256)
        return resampling_plan(min(max(numbers / scorer.work, 64), most), settings)
    sweeps = math.ceil(16 * settings.effort)
    plan = Plan(4, 1, 2, sweeps, math.ceil(sweeps / 4), restart_burn_in=4, costly=True)
    return _for_device(scorer, AllWeights("hmc"), plan, settings, 1, scorer.activations)


def near_minimum(scorer: Scorer, settings: Settings) -> Choice:
    """One batch, as the chains pool their forces. The schedule sees to burn-in."""
    # Long trajectories reach slow directions, but a large network cannot afford them.
    steps = min(max(round(6000 / math.sqrt(scorer.layout.dim)), 8), 24)
    fitting = Trajectories(
        math.pi / 2, math.pi / 4, 0.75, steps, most_dense=256, longest_step=0.35
    )
    sampler = AllWeights("hmc", trajectories=fitting, matrices=scorer.layout.matrices)
    chains = 16 if scorer.small else 4
    plan = Plan(chains, 1, 1, math.ceil(3 * settings.effort), burn_in=0, costly=True)
    plan = _for_device(scorer, sampler, plan, settings, 1, scorer.work)
    return Choice(
        sampler, replace(plan, populations=1), "The chains stay near one minimum."
    )


def layerwise(scorer: Scorer, settings: Settings, curve: bool = False) -> Choice:
    count, effort = len(scorer.examples.y), settings.effort
    # Whether arithmetic, and not torch's overhead, takes most of a step's time.
    large = not scorer.small and count > BATCH
    sampler = _layerwise_sampler(scorer, large, curve)
    # Longer runs cure lag and more chains do not, so populations multiply late.
    copies = 1 if large and settings.chains else max(1, math.isqrt(int(effort / 2)))
    chains, length = (16, 12) if scorer.small else (4, 3)
    sweeps = math.ceil(length * effort / copies)
    plan = Plan(
        groups=chains * copies,
        group_size=1,
        populations=copies * (2 if large else 1),
        sweeps=sweeps,
        burn_in=round(sweeps / 3),
        restart_burn_in=max(4 if large and sampler.joint else 2, math.ceil(4 / sweeps)),
        overlap=0.4,
        costly=not scorer.small,
    )
    numbers = scorer.head_shapes[0][0] * count
    plan = _for_device(scorer, sampler, plan, settings, copies, numbers)
    reason = "The model ends in dense layers, which can move apart from the rest."
    return Choice(sampler, plan, reason)


def _layerwise_sampler(scorer: Scorer, large: bool, curve: bool) -> Layerwise:
    count, shapes, loss = len(scorer.examples.y), scorer.head_shapes, scorer.loss
    units, inputs = shapes[0]
    has_trunk = scorer.has_trunk
    head_work = count * sum(math.prod(shape) for shape in shapes)
    joint = has_trunk and head_work <= _CHEAP_HEAD and scorer.work <= _CHEAP_PASS
    # With few examples the guide would cost more than the rest of the move.
    guided = large and loss.labelled and has_trunk
    grows = large and loss.labelled and not joint  # the basis, from a few directions
    rounds = 1 if joint or grows else 2
    if joint and large:
        sweep = presets.SMALL_TRUNK
        if not loss.counts_errors:  # and so is its own surrogate
            sweep = replace(sweep, tempering_levels=0)
    elif shapes[1:] and units > _WIDE:
        sweep = presets.WIDE_HEAD if large else presets.WIDE_HEAD_FEW_EXAMPLES
        sweep = presets.WIDE_HEAD_OVER_TRUNK if guided else sweep
    elif min(count, inputs + 1) <= presets.USUAL.strong:
        sweep = replace(presets.FEW_DIRECTIONS, rounds=rounds)
    elif grows:
        sweep = presets.LARGE_CLASSIFIER
    else:
        sweep = replace(presets.USUAL, rounds=rounds)
    directions = presets.FIRST_DIRECTIONS if grows else None
    heavy_head = count * units > _HEAVY_HEAD
    exact = None if curve else "only a curve has error bars to judge its rounding by"
    if joint or not has_trunk or scorer.work <= _HEAVY_PASS:
        exact = "the trunk is small"
    return Layerwise(sweep, tuple(shapes), directions, guided, joint, heavy_head, exact)


def _for_device(
    scorer: Scorer,
    sampler: Sampler,
    plan: Plan,
    settings: Settings,
    copies: int,
    numbers: int,
) -> Plan:
    """A CPU's plan of lone chains, for this device and any number that was asked for.

    `numbers` is the size of one chain's part in a typical kernel.
    """
    batch, chains = plan.groups // plan.populations, plan.groups
    if scorer.batched_on_gpu:
        fewest, most = _GPU_CHAINS
        batch = max(min(_GPU_BATCH // numbers, most), fewest, chains // copies)
        room = 0.7 * memory.free_bytes(scorer.device)
        while batch > 2 and _bytes(scorer, sampler, batch * copies, batch) > room:
            batch //= 2
        chains, batch = batch * copies, max(batch, most)
    elif scorer.small:
        batch = max(batch, (settings.chains or 0) // copies + 1)
    chains = settings.chains or chains
    populations = max(math.ceil(chains / batch), min(copies, chains))
    return replace(plan, groups=chains, populations=min(populations, MOST_POPULATIONS))


def _bytes(
    scorer: Scorer,
    sampler: Sampler,
    chains: int,
    batch: int,
    count: int | None = None,
    dim: int | None = None,
) -> float:
    """The memory of chains that move `batch` at a time, on `count` examples."""
    count, dim = count or len(scorer.examples.y), dim or scorer.layout.dim
    together = batch if scorer.together else 1
    passes = 4 * scorer.activations * together * min(count, scorer.chunk_for(together))
    numbers = sampler.memory(chains, dim, count) + passes
    return scorer.layout.centre.element_size() * numbers


def require_memory(scorer: Scorer, sampler: Sampler, plan: Plan) -> None:
    device, batch = scorer.device, len(plan.labels(0))

    def need(count: int, dim: int | None = None) -> float:
        moving = _bytes(scorer, sampler, plan.chains, batch, count, dim)
        return moving + memory.samples_bytes(plan, device)

    weights = f"weights in each of {plan.chains:,} chains"
    memory.require_memory(lambda dim: need(1, dim), scorer.layout.dim, weights, device)
    memory.require_memory(need, len(scorer.examples.y), "scoring examples", device)
