"""Check that a model and a loss suit the examples, and depend on the weights alone."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from riskbook_lib.networks.model.copying import Original, copied, require_independent
from riskbook_lib.networks.model.inputs import (
    TRIAL,
    Examples,
    Inputs,
    call,
    entry,
    first_input,
    input_name,
    logits,
    map_inputs,
    parts_of,
    take,
    trial,
    without_labels,
)
from riskbook_lib.networks.model.losses import (
    IGNORED,
    Loss,
    TwoScores,
    check_targets,
    cross_entropy,
    cross_entropy_of_positions,
)
from riskbook_lib.networks.model.prior import Prior, draw
from riskbook_lib.networks.model.randomness import global_state
from riskbook_lib.networks.model.recording import Recording
from riskbook_lib.sampling.memory import require_memory


class Checked(NamedTuple):
    sets: dict[str, Examples]  # as the model and the loss take them
    loss: Loss
    ending: list[nn.Module]  # the layer, if any, between the outputs and the loss
    adapted: bool  # whether the model needs an Adapter
    unused: list[str]  # sampled parameters that the outputs do not depend on


def private_copy(model: nn.Module, x: Inputs, prior: Prior) -> nn.Module:
    """A copy in eval mode, in at least float32, with any lazy layers built for `x`."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, not {type(model).__name__}.")
    if isinstance(model, torch.jit.ScriptModule | nn.DataParallel):
        raise TypeError(
            f"The weights of a {type(model).__name__} cannot be swapped. Pass the "
            "plain nn.Module that it was made from."
        )
    built = [p for p in model.parameters() if not nn.parameter.is_lazy(p)]
    if built:
        count, size = sum(p.numel() for p in built), max(built[0].element_size(), 4)
        # Two copies, the prior's centre and scale, and the trial draws.
        require_memory(lambda n: 8 * size * n, count, "weights", torch.device("cpu"))
    if any(p.is_meta or p.is_complex() for p in built):
        raise TypeError("The model's parameters must be real, and not on device meta.")
    halved = any(p.dtype in (torch.float16, torch.bfloat16) for p in built)
    x = without_labels(trial(x))

    def run(model: nn.Module) -> Any:
        return logits(model, _converted(model.float() if halved else model, x))

    require_independent(model, run, prior)
    model = copied(model).float() if halved else copied(model)
    if any(map(nn.parameter.is_lazy, model.parameters())):
        as_input(model, x)
    for module in model.modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag):
            module.sparse = False
    return model


def check(original: Original, sets: Mapping[str, Examples], loss: Loss) -> Checked:
    """`sets` holds the scoring and any held-out examples, by their names in errors."""
    # A model's own weights may hide a fault, as a last layer of zeros would.
    model = original.copy(None if original.local else 0)
    like = next(model.parameters())
    inputs = {w: as_input(model, without_labels(x), w) for w, (x, _) in sets.items()}
    x = inputs[""]
    changes = {name: p._version for name, p in model.named_parameters()}
    require_pure("model", lambda rows: logits(model, take(x, rows)), first_input(x))
    for name, parameter in model.named_parameters():
        if parameter._version != changes.get(name):
            raise ValueError(
                f"The model changes {name!r} as it runs, as an embedding with max_norm "
                "does. Apply such a limit to a copy of the values instead."
            )
    sampled = {n: p for n, p in model.named_parameters() if original.scales[n]}
    recording = Recording(partial(logits, model), sampled, trial(x))
    outputs = recording.outputs
    ending: list[nn.Module] = []
    if loss is cross_entropy and outputs.ndim > 2 and outputs.shape[-1] > 1:
        loss = cross_entropy_of_positions
    if loss.labelled and outputs[0].numel() == 1:
        ending = [TwoScores(recording.ends_in("sigmoid"))]
    checked = {}
    for which, (given, y) in sets.items():
        y = y.to(
            like.device, like.dtype if y.is_floating_point() else y.dtype, copy=True
        )
        if loss is cross_entropy_of_positions and "labels" in parts_of(given):
            y = _as_model_reads(model, inputs[which], y)
        answer = call(model, trial(inputs[which]))
        outputs = entry(answer, "logits", answer)
        outputs = ending[0].forward(outputs) if ending else outputs
        try:
            y = _checked_targets(loss, outputs, y)
        except ValueError as error:
            if which:
                raise ValueError(f"In the {which}examples: {error}") from error
            raise
        checked[which] = Examples(inputs[which], y)
    adapted = isinstance(x, dict) or not isinstance(answer, Tensor)
    return Checked(checked, loss, ending, adapted, _unused(model, original, recording))


def _checked_targets(loss: Loss, outputs: Tensor, y: Tensor) -> Tensor:
    y = check_targets(loss, outputs[: len(y)], y)
    if not loss.counts_errors:  # where rounding could flip an answer
        require_pure("loss", lambda rows: loss(outputs[rows], y[rows]), y)
    return y


def _as_model_reads(model: nn.Module, x: Any, y: Tensor) -> Tensor:
    """A language model's own loss may compare each position with the next label."""
    with suppress(Exception):  # it need not have a loss of its own
        only_first = torch.full_like(y[:2], IGNORED)
        only_first[:, 0] = 0
        own = entry(call(model, take(x, slice(2)) | {"labels": only_first}), "loss")
        if own.ndim == 0 and not own > 0:  # a mean of nothing, or a sum
            return nn.functional.pad(y[:, 1:], (0, 1), value=IGNORED)
    return y


def _unused(model: nn.Module, original: Original, recording: Recording) -> list[str]:
    used = set(recording.used_weights())
    unused = [name for name, s in original.scales.items() if s and name not in used]
    if recording.branches or not unused:
        return []
    # A recording misses compiled code, so see that new values do change nothing.
    weights = draw(model, original.scales, original.local, seed=1)
    for name in unused:
        model.get_parameter(name).copy_(weights[name])
    same = alike(recording.outputs, logits(model, recording.inputs), 1e-5)
    return unused if same else []


def _converted(model: nn.Module, x: Inputs) -> Inputs:
    """A copy of `x` on the model's device, in types that the model takes."""
    like = next(model.parameters())

    def convert(part: Tensor) -> Tensor:
        dtype = like.dtype if part.is_floating_point() else part.dtype
        return part.to(like.device, dtype, copy=True)

    if isinstance(x, dict) or x.is_floating_point():
        return map_inputs(convert, x)
    # Whole numbers may be indices or measurements, and only the model knows which.
    for dtype in (x.dtype, torch.int64, like.dtype):
        with suppress(Exception):
            model(x[:TRIAL].to(like.device, dtype, copy=True))
            return x.to(like.device, dtype, copy=True)
    looks_up = any(
        isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in model.modules()
    )
    return x.to(like.device, torch.int64 if looks_up else like.dtype, copy=True)


def as_input(model: nn.Module, x: Inputs, which: str = "") -> Any:
    """A copy of `x` that the model is seen to take."""
    x = _converted(model, x)
    parts = {input_name(key): part for key, part in parts_of(x).items()}
    rows = [*range(len(first_input(x)))[:TRIAL]]
    for flat in (part.reshape(len(part), -1) for part in parts.values()):
        # The extremes too, as they would be the indices that an embedding lacks.
        rows += [int(flat.amax(1).float().argmax()), int(flat.amin(1).float().argmin())]
    try:
        outputs = logits(model, take(x, torch.tensor(rows)))
    except Exception as error:
        given = "; and ".join(
            f"{which}{name} of shape {tuple(part.shape)} and type {part.dtype}, with "
            f"values from {part.min():g} to {part.max():g}"
            for name, part in parts.items()
        )
        raise ValueError(
            f"The model cannot take {given}. Its first axis must count the examples. "
            f"The model says: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(outputs, Tensor):
        raise TypeError(
            'The model must return a tensor, or something with .logits or a "logits" '
            f"key, not {type(outputs).__name__}. Wrap it in a module that picks out "
            "the scores."
        )
    if outputs.shape[:1] != (len(rows),):
        raise ValueError(
            f"The model is not batched: for {len(rows)} examples it returns shape "
            f"{tuple(outputs.shape)}. The first axis must count the examples."
        )
    for name, part in parts.items():
        if not part.isfinite().all():
            raise ValueError(
                f"{which}{name} is too large for {part.dtype}. Rescale it."
            )
    return x


def require_pure(name: str, run: Callable[[Tensor], Tensor], x: Tensor) -> None:
    """Check that `run(rows)` is fixed, and treats each of x's rows on its own."""
    rows = torch.arange(TRIAL, device=x.device) % len(x)
    before = global_state(x.device)
    first, again = run(rows), run(rows)
    if not first.isfinite().all():
        raise ValueError(
            f"The {name} gives NaN or infinity for weights that the prior allows. "
            "Look for a parameter that must stay positive, and fix it with "
            "Prior(scale={name: 0})."
        )
    if global_state(x.device) != before or not alike(first, again, 1e-6):
        raise ValueError(
            f"The {name} is not deterministic, even in eval mode. It must depend on "
            "the weights alone: pass training=self.training to any dropout function, "
            "and switch off other noise."
        )
    some = rows[1 : TRIAL // 2].flip(0)
    if not alike(first[1 : TRIAL // 2].flip(0), run(some)):
        raise ValueError(
            f"The {name}'s answer for one example depends on the others in its batch. "
            "Look for an attention or recurrent layer without batch_first=True, a "
            "BatchNorm with track_running_stats=False, or a softmax over axis 0."
        )


def alike(first: Tensor, second: Tensor, slack: float = 1e-3) -> bool:
    """Whether two results differ by no more than rounding could explain."""
    if first.shape != second.shape:
        return False
    first, second = (each.float().nan_to_num(0, 0, 0) for each in (first, second))
    return bool((first - second).abs().max() <= slack * first.abs().max())
