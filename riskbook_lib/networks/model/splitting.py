"""The fastest form of a model: its frozen part run once, and its head set apart.

The forms share the model's layers. Each is used only if it matches the reference.
"""

from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor, nn

from riskbook_lib.networks.model.copying import call_with
from riskbook_lib.networks.model.examples import (
    TRIAL,
    Inputs,
    cloned,
    first_input,
    joined,
    parts_of,
    take,
)
from riskbook_lib.networks.model.forward import (
    activations_per_example,
    chunk_size,
    is_plain_sequence,
    is_standard,
    leaves,
    tuned,
)
from riskbook_lib.networks.model.frozen import FEWER, Replay, ReplayError
from riskbook_lib.networks.model.head import UpToHead, find_head
from riskbook_lib.networks.model.losses import TwoScores
from riskbook_lib.networks.model.purity import require_pure
from riskbook_lib.networks.model.recording import Recording
from riskbook_lib.networks.model.reference import Reference
from riskbook_lib.sampling.memory import free_bytes

_TOPS = (nn.Linear, nn.Softmax, nn.LogSoftmax)  # in which a sequence's head may end


class Form(NamedTuple):
    model: nn.Module
    inputs: Mapping[str, Inputs]  # for each set of examples
    no_head: str  # why no dense head was set apart, if one was looked for
    not_frozen: str = ""  # why the fixed layers must run at every move, if they must


class _CopyInputs(nn.Module):
    """Shields the examples from a model that works on its inputs in place."""

    def forward(self, x: Inputs) -> Inputs:
        return cloned(x)


def split(
    model: nn.Module,
    recording: Recording,
    reference: Reference,
    inputs: Mapping[str, Inputs],
) -> Form:
    fault = ""
    try:
        if recording.has_frozen_work:
            return _without_frozen(model, recording, reference, inputs)
    except ReplayError as error:
        fault = str(error)
    except Exception:  # whatever goes wrong, the whole model still serves
        fault = "a recording of the sampled layers does not serve for every batch"
    reference.require_match(_as_written(model, recording, reference))
    form, no_head = _with_head(model, recording, reference)
    return Form(form, inputs, no_head, fault)


def _as_written(
    model: nn.Module, recording: Recording, reference: Reference
) -> nn.Module:
    layers = [*_shield(recording), model, *reference.ending]
    # Nested, a sequence hides its layers from the fast moves until it is tuned.
    return nn.Sequential(*layers) if layers[1:] or is_plain_sequence(model) else model


def _shield(recording: Recording) -> list[nn.Module]:
    return [_CopyInputs()] if recording.changes_inputs else []


def _with_head(
    model: nn.Module, recording: Recording, reference: Reference
) -> tuple[nn.Module, str]:
    best = _as_written(model, recording, reference)
    if is_plain_sequence(best) and reference.matches(other := tuned(best)):
        best = other
    head = find_head(model, recording, reference.needless_calls)
    if len(head.linear) <= _dense_layers(best):
        return best, head.obstacle
    if recording.branches:
        return best, (
            "the model's forward pass reads a tensor's values in Python, and so may "
            "branch on them"
        )
    trunk = []
    direct = head.start.args[0] is recording.node_of(recording.inputs)
    try:
        if head.weights_below or recording.changes_inputs or not direct:
            trunk = [*_shield(recording), UpToHead(model, head)]
        other = tuned(nn.Sequential(*trunk, *head.layers, *reference.ending_of_head))
        if reference.matches(other, as_scores=True):
            return other, ""
        fault = "the model answers differently with its last layers set apart"
    except Exception as error:
        fault = f"the model fails with its last layers set apart ({error})"
    for path, layer in head.linear.items() if trunk else ():
        model.set_submodule(path, layer)
    return best, fault


def _dense_layers(form: nn.Module) -> int:
    """How many Linear layers the fast moves can find in it as it is."""
    layers = list(form.children())[::-1] if is_plain_sequence(form) else []
    types = [
        type(x) for x in takewhile(is_standard, layers) if type(x) is not TwoScores
    ]
    return types.count(nn.Linear) if types and types[0] in _TOPS else 0


def _without_frozen(
    model: nn.Module,
    recording: Recording,
    reference: Reference,
    inputs: Mapping[str, Inputs],
) -> Form:
    layers, x = list(leaves(model)), reference.x
    cut = next(i for i, layer in enumerate(layers) if reference.sampled(layer))
    features_of: Callable[[Inputs], Inputs]
    if all(is_standard(layer) and not layer._modules for layer in layers[cut:]):
        # torch's own layers can stay as they are, and be tuned.
        features_of, rest = nn.Sequential(*layers[:cut]), nn.Sequential(*layers[cut:])
        reference = reference.taking(features_of(cloned(x)))
        form, no_head = _with_head(rest, reference.record(rest), reference)
    else:
        head = find_head(model, recording, reference.needless_calls)
        weights = reference.draw(model, seed=0)

        def record(x: Inputs) -> Recording:
            return Recording(lambda x: call_with(model, weights, x), weights, x)

        def features_of(x: Inputs) -> Inputs:
            return replay.features(record(x))

        replay = Replay(model, head, recording, record(take(x, slice(FEWER))))
        reference = reference.taking(replay.features(recording))
        trunk = [replay] if head.weights_below else []
        ending = reference.ending_of_head if head.layers else reference.ending
        form = tuned(nn.Sequential(*trunk, *head.layers, *ending))
        no_head = head.obstacle
    if not reference.matches(form, as_scores=True):
        raise ReplayError("a recording of the sampled layers gives other answers")
    features = reference.x
    require_pure(
        "model", lambda rows: form(take(features, rows)), first_input(features)
    )

    per_example = sum(part[0].nbytes for part in parts_of(features).values())
    need = per_example * sum(len(first_input(x)) for x in inputs.values())
    device = first_input(x).device
    if 4 * need > free_bytes(device):  # for the pieces, the whole and the run
        raise ReplayError(f"their outputs would take {need / 1e9:,.2f} GB of memory")
    size = max(TRIAL, chunk_size(activations_per_example(model, x), device))
    found = {which: _in_chunks(features_of, x, size) for which, x in inputs.items()}
    return Form(form, found, no_head)


def _in_chunks(function: Callable[[Inputs], Inputs], x: Inputs, size: int) -> Inputs:
    like: Tensor = first_input(x)
    rows = torch.arange(max(len(like), FEWER), device=like.device) % len(like)
    chunks = rows.tensor_split(max(len(like) // size, 1))
    return take(joined([function(take(x, each)) for each in chunks]), slice(len(like)))
