"""A model that takes "labels" and returns a "loss" shows how the labels are meant."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from riskbook_lib.networks.model.examples import (
    Examples,
    Inputs,
    call,
    entry,
    extreme_rows,
    logits,
    parts_of,
    without_labels,
)
from riskbook_lib.networks.model.losses import (
    IGNORED,
    Loss,
    check_targets,
    cross_entropy,
)
from riskbook_lib.networks.model.purity import alike

_MOST_CLASSES = 64  # of which an example is tried


def may_take_labels(model: nn.Module, x: Inputs, loss: Loss) -> bool:
    offered = "labels" in parts_of(x) or _names_labels(model)
    return offered and not loss.counts_errors  # which the labels could only flatter


def _names_labels(model: nn.Module) -> bool:
    return "labels" in inspect.signature(model.forward).parameters


def with_labels(x: Inputs, y: Tensor) -> Inputs:
    return (x if isinstance(x, dict) else {0: x}) | {"labels": y}


def reads_labels(model: nn.Module, x: Inputs, y: Tensor) -> bool:
    """Whether the outputs depend on them, as an encoder-decoder's do."""
    # Others' labels, as a decoder that gets none may read the source text instead.
    unlabelled, labelled = (
        _attempt(model, x),
        _attempt(model, with_labels(x, y.flip(0))),
    )
    if unlabelled is None:
        return labelled is not None or _names_labels(model)
    if labelled is None or labelled.shape[1 : y.ndim] != y.shape[1:]:
        return False  # it may cut its outputs short for the sake of its own loss
    return not alike(unlabelled, labelled, 1e-6)


def _attempt(model: nn.Module, x: Inputs) -> Tensor | None:
    with suppress(Exception):  # a later check explains a model that always fails
        return torch.as_tensor(logits(model, x))
    return None


def aligned_targets(
    model: nn.Module,
    examples: Examples,
    loss: Loss,
    ending: Callable[[Tensor], Tensor],
    named: bool,
) -> Tensor:
    """The targets with which `loss` is the model's own, or else a ValueError.

    They were `named` "labels", or else given as y, which the user may have shifted.
    """
    x, y = examples.rows(_telling_rows(examples.y))

    def own_loss(labels: Tensor) -> Any:
        return entry(call(model, with_labels(x, labels)), "loss").mean()

    try:
        own = own_loss(y)
    except Exception:  # it need not have one
        return examples.y
    outputs = ending(logits(model, x))
    shifts = _skips_first(own_loss, outputs, y)
    must_shift = shifts and (named or _repeats_an_input(examples))
    if loss.name != cross_entropy.name:
        if must_shift and not _skips_first(lambda y: loss(outputs, y), outputs, y):
            raise ValueError(
                "The model's own loss compares each position with the next label, but "
                "this loss does not shift them. Pass a loss that compares "
                "outputs[:, :-1] with y[:, 1:], or shift the labels and pass them as y."
            )
        return examples.y
    ours = loss(outputs, check_targets(loss, outputs, _shifted(y) if shifts else y))
    if not alike(own, ours.mean(), 2e-5):
        raise ValueError(
            f"The model computes a loss of its own, which is {own:.6g} where the mean "
            f"cross-entropy is {ours.mean():.6g}. Look for class weights, label "
            "smoothing, a sum or an added term. Pass the loss that you mean as a "
            "function (outputs, y) that returns one number for each example."
        )
    return _shifted(examples.y) if must_shift else examples.y


def _telling_rows(y: Tensor) -> Tensor:
    """An example of each class, or else a few that include padding and rare labels."""
    if y.ndim == 1 and not y.is_floating_point():
        rows = {label: row for row, label in enumerate(y.tolist())}
        return torch.tensor([0, *rows.values()][:_MOST_CLASSES])
    return torch.tensor([0, len(y) // 2, len(y) - 1, *extreme_rows(y)])


def _skips_first(loss: Callable[[Tensor], Tensor], outputs: Tensor, y: Tensor) -> bool:
    """Whether the first position's label does not count, as nothing predicts it."""
    if y.ndim < 2:
        return False
    right, wrong = y.clamp(min=0), y.clamp(min=0)
    right[:, 0] = outputs[:, 0].argmax(-1) if outputs.ndim > y.ndim else 0
    wrong[:, 0] = right[:, 0] == 0
    return torch.equal(loss(right), loss(wrong))


def _repeats_an_input(examples: Examples) -> bool:
    x, y = examples
    inputs = (p for p in parts_of(without_labels(x)).values() if p.shape == y.shape)
    return any(((part == y) | (y == IGNORED)).all() for part in inputs)


def _shifted(y: Tensor) -> Tensor:
    return nn.functional.pad(y[:, 1:], (0, 1), value=IGNORED)
