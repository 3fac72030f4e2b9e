"""The one place that picks a network's sampler, and sizes its run."""

import math
from dataclasses import replace

from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.networks.samplers.layerwise.basis import MOST_ANCHORS
from riskbook_lib.networks.samplers.layerwise.guide import BATCH
from riskbook_lib.sampling.memory import free_bytes, require_memory, samples_bytes
from riskbook_lib.sampling.moves.kernel_chains import with_kernel
from riskbook_lib.sampling.run.plan import (
    MOST_POPULATIONS,
    Plan,
    Settings,
    resampling_plan,
)
from riskbook_lib.sampling.target import Target

_CHEAP_HEAD, _CHEAP_PASS = 2**20, 2**22  # numbers that a chain touches in them
_STRONG, _LEADING = 64, 256  # directions
_WIDE = 512  # units; with more, the layers above can follow most of a change alone
_GPU_BATCH = 2**23  # numbers, at which a GPU's kernel takes longer than its launch
_GPU_CHAINS = 8, 128  # the fewest that are worth a GPU, and the most that the fit likes


def choose_plan(target: Target, scorer: Scorer, settings: Settings) -> Plan:
    """The sampler for this model, with a reason. Not every kernel here is public."""
    kernel, fault = settings.kernel, scorer.head_obstacle
    # With a gradient for every weight, a small model needs no special moves.
    suits = not scorer.small or scorer.loss.counts_errors
    if kernel == "layerwise" or (kernel == "auto" and suits and not fault):
        plan = _layerwise(scorer, settings)
    elif kernel == "kronecker":
        plan = _kronecker(scorer, settings)
    else:
        plan = _all_weights(scorer, settings)
    _require_memory(scorer, plan)
    if plan.sampler:
        return plan
    if kernel == "auto" and scorer.small:
        plan = replace(plan, reason="The model is small, so all weights move together.")
    elif kernel == "auto":
        reason = (
            f"The fast layer-by-layer moves do not apply: {fault}. All weights will "
            "move together, which is exact but slow."
        )
        plan = replace(plan, reason=reason, slow=True)
    return with_kernel(plan, target, settings)


def _all_weights(scorer: Scorer, settings: Settings) -> Plan:
    if scorer.small:
        numbers, most = (_GPU_BATCH, 2048) if scorer.batched_on_gpu else (2**19, 256)
        return resampling_plan(min(max(numbers / scorer.work, 64), most), settings)
    sweeps = math.ceil(16 * settings.effort)
    plan = Plan(4, 1, 2, sweeps, math.ceil(sweeps / 4), restart_burn_in=4, costly=True)
    return _with_chains(scorer, plan, settings, copies=1, numbers=scorer.activations)


def _kronecker(scorer: Scorer, settings: Settings) -> Plan:
    """One batch, as the chains pool their forces. The schedule sees to burn-in."""
    chains, sweeps = 8 if scorer.small else 4, math.ceil(3 * settings.effort)
    plan = Plan(chains, 1, 1, sweeps, burn_in=0, costly=True, sampler="kronecker")
    return _with_chains(scorer, plan, settings, copies=1, numbers=scorer.work)


def _layerwise(scorer: Scorer, settings: Settings) -> Plan:
    count, shapes = len(scorer.examples.y), scorer.head_shapes
    (units, inputs), effort = shapes[0], settings.effort
    head_work = count * sum(math.prod(shape) for shape in shapes)
    cheap = head_work <= _CHEAP_HEAD and scorer.work <= _CHEAP_PASS
    # Whether arithmetic, and not torch's overhead, takes most of a step's time.
    large = not scorer.small and count > BATCH
    # Longer runs cure lag and more chains do not, so populations multiply late.
    copies = 1 if large and settings.chains else max(1, math.isqrt(int(effort / 2)))
    chains, length = (16, 12) if scorer.small else (4, 3)
    sweeps = math.ceil(length * effort / copies)
    labelled = scorer.loss.labelled
    has_trunk = any(scorer.scales[name] for name in _trunk_parameters(scorer))
    options = {"strong": _STRONG, "leading": _LEADING, "trunk_every": 1, "bridge": 1}
    options |= {"steps": 160, "trajectories": 12}
    # With few examples the guide would cost more than the rest of the move.
    options["guided"] = large and labelled and has_trunk
    options["joint"] = has_trunk and cheap
    options["rounds"], restart = 1 if options["joint"] else 2, 2
    if large and labelled and not options["joint"]:
        options |= {"directions": _LEADING, "rounds": 1}
    if options["joint"] and large:  # the head's steps cost little beside the trunk's
        options |= {"rounds": 3, "steps": 1500, "trajectories": 30}
        options["rungs"], restart = 8 * scorer.loss.counts_errors, 4
    elif shapes[1:] and units > _WIDE:  # a step through the first layer is then dear
        options |= {"strong": 0, "bridge": 12 if large else 2, "rounds": 1}
        options |= {"steps": 320, "trajectories": 12 if large else 24}
        if options["guided"]:  # the trunk lags long after the head has settled
            options |= {"bridge": 8, "trajectories": 3}
    elif min(count, inputs + 1) <= _STRONG:  # each trajectory moves everything
        options["trajectories"] = 3
    elif "directions" in options:
        options |= {"leading": _STRONG, "longest": 12, "bridge": 5, "trajectories": 6}
        options["rounds"] = 3  # a round costs a sixth of a move of the trunk
    plan = Plan(
        groups=chains * copies,
        group_size=1,
        populations=copies * (2 if large else 1),
        sweeps=sweeps,
        burn_in=round(sweeps / 3),
        restart_burn_in=max(restart, math.ceil(4 / sweeps)),
        overlap=0.4,
        costly=not scorer.small,
        sampler="layerwise",
        reason="The model ends in dense layers, which can move apart from the rest.",
        options=dict(options),
    )
    return _with_chains(scorer, plan, settings, copies, numbers=units * count)


def _trunk_parameters(scorer: Scorer) -> list[str]:
    start = scorer.head.start
    return [name for name in scorer.scales if int(name.partition(".")[0]) < start]


def _with_chains(
    scorer: Scorer, plan: Plan, settings: Settings, copies: int, numbers: int
) -> Plan:
    """A CPU's plan of lone chains, for this device and any number that was asked for.

    `numbers` is the size of one chain's part in a typical kernel.
    """
    batch, chains = plan.groups // plan.populations, plan.groups
    if scorer.batched_on_gpu:
        fewest, most = _GPU_CHAINS
        batch = max(min(_GPU_BATCH // numbers, most), fewest, chains // copies)
        room = 0.7 * free_bytes(scorer.device)
        while batch > 2 and _bytes(scorer, plan, batch * copies, batch) > room:
            batch //= 2
        chains, batch = batch * copies, max(batch, most)
    elif scorer.small:
        batch = max(batch, (settings.chains or 0) // copies + 1)
    chains = settings.chains or chains
    populations = max(math.ceil(chains / batch), min(copies, chains))
    return replace(plan, groups=chains, populations=min(populations, MOST_POPULATIONS))


def _bytes(
    scorer: Scorer,
    plan: Plan,
    chains: int,
    batch: int,
    count: int | None = None,
    dim: int | None = None,
) -> float:
    """The memory of chains that move `batch` at a time, on `count` examples."""
    count, dim = count or len(scorer.examples.y), dim or scorer.layout.dim
    each = 12 * dim
    if plan.sampler == "layerwise":
        shapes = scorer.head_shapes
        inputs, signals = shapes[0][1], sum(units for units, _ in shapes)
        # The head's inputs, their basis, and the signals and gradients in its layers.
        each += count * (
            3 * inputs + 8 * min(count, inputs, MOST_ANCHORS) + 8 * signals
        )
    together = batch if scorer.together else 1
    passes = 4 * scorer.activations * together * min(count, scorer.chunk_for(together))
    return scorer.layout.centre.element_size() * (chains * each + passes)


def _require_memory(scorer: Scorer, plan: Plan) -> None:
    device, batch = scorer.device, len(plan.labels(0))

    def need(count: int, dim: int | None = None) -> float:
        moving = _bytes(scorer, plan, plan.chains, batch, count, dim)
        return moving + samples_bytes(plan, device)

    weights = f"weights in each of {plan.chains:,} chains"
    require_memory(lambda dim: need(1, dim), scorer.layout.dim, weights, device)
    require_memory(need, len(scorer.examples.y), "scoring examples", device)
