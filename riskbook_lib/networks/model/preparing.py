"""From a user's model and examples to a Scorer, by way of every check on them."""

import copy
import warnings
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from riskbook_lib.networks.model.checks import (
    TRIAL,
    as_input,
    private_copy,
    require_pure,
)
from riskbook_lib.networks.model.door import Unpacker, entry, fit_door, pack
from riskbook_lib.networks.model.forward import is_plain_sequence, is_standard, tuned
from riskbook_lib.networks.model.frozen import ReplayError, above_frozen
from riskbook_lib.networks.model.losses import (
    IGNORED,
    Loss,
    check_targets,
    cross_entropy,
    cross_entropy_of_positions,
)
from riskbook_lib.networks.model.prior import Prior
from riskbook_lib.networks.model.reference import Reference, load_draw
from riskbook_lib.networks.model.scoring import Examples, Scorer
from riskbook_lib.networks.model.tracing import (
    NoHeadError,
    TwoScores,
    ends_in_sigmoid,
    unfolded,
)

_TOPS = (nn.Linear, nn.Softmax, nn.LogSoftmax)  # leave nothing to unfold


class _Fresh(nn.Module):
    """Shields the examples from a model that works on its input in place."""

    def forward(self, x: Tensor) -> Tensor:
        return x.clone()


def admit(
    model: nn.Module, sets: Mapping[str, Any], prior: Prior, loss: Loss
) -> tuple[nn.Module, dict[str, Examples]]:
    """A private copy of the model, and each set of examples as two tensors for it."""
    first, *others = (
        set(x) - {"labels"} if isinstance(x, dict) else "one tensor"
        for x, _ in sets.values()
    )
    if others and others != [first]:
        raise ValueError(
            f"x holds {first}, but held-out x {others[0]}. Make them alike."
        )
    if first == "one tensor":
        return private_copy(model, sets[""].x, prior), dict(sets)
    like = next(model.parameters(), None) if isinstance(model, nn.Module) else None
    dtype = torch.promote_types(getattr(like, "dtype", torch.float32), torch.float32)
    keys = [key for key in sets[""].x if key != "labels"]
    parts = {
        which: {k: x[k].to(dtype) if x[k].is_floating_point() else x[k] for k in keys}
        for which, (x, _) in sets.items()
    }
    packed = {which: pack(each) for which, each in parts.items()}
    unpacker = Unpacker(parts.values())
    model, admitted = private_copy(model, packed[""], prior, unpacker), {}
    for which, (given, y) in sets.items():
        if loss is cross_entropy and "labels" in given and y.ndim == 2:
            y = _as_model_reads(model, unpacker, packed[which], y)
        admitted[which] = Examples(packed[which], y)
    return model, admitted


def _as_model_reads(
    model: nn.Module, unpacker: Unpacker, x: Tensor, y: Tensor
) -> Tensor:
    """A language model's own loss may compare each position with the next label."""
    model = copy.deepcopy(model)
    fit_door(model, unpacker, False)
    with suppress(Exception):  # it need not have a loss of its own
        device = next(model.parameters()).device
        only_first = torch.full(y[:2].shape, IGNORED, device=device)
        only_first[:, 0] = 0
        own = entry(model(x[:2].to(device), labels=only_first), "loss")
        if own.ndim == 0 and not own > 0:  # a mean of nothing, or a sum
            return nn.functional.pad(y[:, 1:], (0, 1), value=IGNORED)
    return y


def prepare(
    original: nn.Module,
    scales: Mapping[str, float],
    local: bool,
    loss: Loss,
    sets: Mapping[str, Examples],
    device: torch.device,
) -> Scorer:
    """`sets` holds the scoring and any held-out examples, by their names in errors."""
    model = copy.deepcopy(original).to(device)
    like = next(model.parameters())
    # A model's own weights may hide a fault, as a last layer of zeros would.
    if not local:
        load_draw(model, scales, local, seed=0)
    inputs = {which: as_input(model, each.x, which) for which, each in sets.items()}
    x = inputs[""]
    changes = {name: p._version for name, p in model.named_parameters()}
    require_pure("model", lambda rows: model(x[rows]), x)
    for name, parameter in model.named_parameters():
        if parameter._version != changes.get(name):
            raise ValueError(
                f"The model changes {name!r} as it runs, as an embedding with max_norm "
                "does. Apply such a limit to a copy of the values instead."
            )
    targets = {}
    for which, (_, y) in sets.items():
        y = y.to(device, like.dtype if y.is_floating_point() else y.dtype, copy=True)
        outputs = model(_trial(inputs[which]))
        if loss is cross_entropy and outputs.ndim > 2 and outputs.shape[-1] > 1:
            loss = cross_entropy_of_positions
        try:
            targets[which] = _checked_targets(loss, outputs, y)
        except ValueError as error:
            if which:
                raise ValueError(f"In the {which}examples: {error}") from error
            raise
    reference, order, waste = Reference(original, scales, local, _trial(x)), None, ""
    try:
        if found := above_frozen(model, reference, inputs):
            model, order, inputs = found
    except ReplayError as error:
        waste = str(error)
    except Exception:  # whatever goes wrong, the whole model still serves
        waste = "a recording of the sampled layers does not serve for every batch"
    model, scales, no_head = _rearranged(model, order or list(scales), reference, loss)
    examples, *holdout = map(Examples, inputs.values(), targets.values())
    scorer = Scorer(
        model, scales, local, loss, examples, next(iter(holdout), None), no_head
    )
    if waste and not scorer.light:
        warnings.warn(
            f"The model's fixed layers will run at every move, which is slow: {waste}. "
            "To avoid that, pass their outputs as x, and the rest as the model.",
            stacklevel=6,
        )
    return scorer


def _checked_targets(loss: Loss, outputs: Tensor, y: Tensor) -> Tensor:
    if loss.labelled and outputs[0].numel() == 1:
        outputs = TwoScores().forward(outputs)
    y = check_targets(loss, outputs[: len(y)], y)
    if not loss.counts_errors:  # where rounding could flip an answer
        require_pure("loss", lambda rows: loss(outputs[rows], y[rows]), y)
    return y


def _trial(x: Tensor) -> Tensor:
    """A copy of the first few examples, repeated if there are too few."""
    return x[torch.arange(TRIAL, device=x.device) % len(x)]


def _rearranged(
    model: nn.Module, order: list[str], reference: Reference, loss: Loss
) -> tuple[nn.Module, dict[str, float], str]:
    """The fastest form of the function, its renamed scales, and why it has no head.

    `order` lists the user's names for the model's parameters.
    """
    trial, no_head = reference.x, ""
    outputs = model(given := trial.clone())
    first = [_Fresh()] if given._version else []  # which counts changes in place
    last: list[nn.Module] = []
    skip = {"softmax", "log_softmax"} if loss.counts_errors else set()
    if loss.labelled and outputs[0].numel() == 1:
        last, skip = [TwoScores(ends_in_sigmoid(model, trial))], {"sigmoid"}
        reference.apply(last[0].forward)
    names: dict[int, str] = {}

    def spare() -> nn.Module:
        body = copy.deepcopy(model)
        names.update(zip(map(id, body.parameters()), order, strict=True))
        return body

    def framed(body: nn.Module, last: list[nn.Module]) -> nn.Module:
        alone = not (first or last or is_plain_sequence(body))
        return body if alone else nn.Sequential(*first, body, *last)

    result = framed(spare(), last)
    reference.require_match(result, names)
    if is_plain_sequence(result):
        other = tuned(framed(spare(), last))
        result = other if reference.matches(other, names) else result
    layers = list(result.children()) if is_plain_sequence(result) else [result]
    top = [type(layer) for layer in layers if type(layer) is not TwoScores][-1]
    to_beat = _dense_layers(result) if top in _TOPS else 0
    if not (to_beat and is_standard(result)):
        body = spare()
        sampled = [p for p in body.parameters() if reference.scales[names[id(p)]]]
        # Whatever goes wrong in taking the copy apart, the whole model still serves.
        try:
            parts = unfolded(nn.Sequential(body), trial, sampled, skip)
            other = tuned(framed(parts, [TwoScores()] if last else []))
            gains = _dense_layers(other) > to_beat
            if gains and reference.matches(other, names, as_scores=bool(skip)):
                result = other
            elif gains:
                no_head = "the model answers differently with its last layers set apart"
        except NoHeadError as error:
            no_head = str(error)
        except Exception as error:
            no_head = f"the model fails with its last layers set apart ({error})"
    return result, reference.renamed(result, names), no_head


def _dense_layers(model: nn.Module) -> int:
    """How many Linear layers lie above the last of the user's own code."""
    layers = list(model.children())[::-1] if is_plain_sequence(model) else []
    return sum(type(layer) is nn.Linear for layer in takewhile(is_standard, layers))
