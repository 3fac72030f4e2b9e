"""Examples as tensors, with one input or several, and how a model is called on them."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Parts = dict[Any, Tensor]  # several inputs, by name or by their place in a tuple
Inputs = Tensor | Parts
TRIAL = 8  # examples on which a model is tried


class Examples(NamedTuple):
    x: Any  # Inputs
    y: Tensor

    def rows(self, index: Tensor | slice) -> "Examples":
        return Examples(take(self.x, index), self.y[index])

    def chunks(self, size: int) -> Iterator["Examples"]:
        return (self.rows(slice(i, i + size)) for i in range(0, len(self.y), size))

    def to(self, device: torch.device) -> "Examples":
        return Examples(map_inputs(lambda x: x.to(device), self.x), self.y.to(device))


def digest(sets: Iterable[Examples]) -> str:
    """A hash of the examples in their order, by which a checkpoint knows them."""
    total = hashlib.sha256()
    for x, y in sets:
        for part in (*parts_of(x).values(), y):
            for piece in part.split(1024):  # bounds the copy of a view or a GPU's data
                total.update(
                    piece.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
                )
    return total.hexdigest()[:16]


def map_inputs(function: Callable[[Tensor], Tensor], x: Inputs) -> Any:
    if isinstance(x, dict):
        return {key: function(part) for key, part in x.items()}
    return function(x)


def parts_of(x: Inputs) -> Parts:
    return x if isinstance(x, dict) else {None: x}


def first_input(x: Inputs) -> Tensor:
    return next(iter(x.values())) if isinstance(x, dict) else x


def take(x: Inputs, rows: Tensor | slice) -> Any:
    return map_inputs(lambda part: part[rows], x)


def cloned(x: Inputs) -> Any:
    return map_inputs(torch.clone, x)


def joined(batches: Sequence[Any]) -> Any:
    if isinstance(batches[0], dict):
        return {key: torch.cat([each[key] for each in batches]) for key in batches[0]}
    return torch.cat(list(batches))


def trial(x: Inputs, count: int = TRIAL) -> Any:
    """A copy of the first few examples, repeated if there are too few."""
    like = first_input(x)
    return take(x, torch.arange(count, device=like.device) % len(like))


def extreme_rows(values: Tensor) -> list[int]:
    """The examples that hold the largest number and the smallest."""
    flat = values.reshape(len(values), -1)
    return [int(flat.amax(1).float().argmax()), int(flat.amin(1).float().argmin())]


def without_labels(x: Inputs) -> Inputs:
    return {k: v for k, v in x.items() if k != "labels"} if isinstance(x, dict) else x


def call(model: nn.Module, x: Inputs) -> Any:
    """Whatever a user's model returns for these inputs."""
    if not isinstance(x, dict):
        return model(x)
    placed = tuple(part for key, part in x.items() if isinstance(key, int))
    named = {key: part for key, part in x.items() if not isinstance(key, int)}
    first, *others = inspect.signature(model.forward).parameters.values()
    if others or first.kind > first.POSITIONAL_OR_KEYWORD:
        return model(*placed, **named)
    return model(first_input(x) if list(x) in ([0], [first.name]) else placed or named)


def entry(outputs: Any, name: str, absent: Any = None) -> Any:
    """The outputs' key or attribute of this name."""
    if isinstance(outputs, Mapping):
        return outputs.get(name, absent)
    return getattr(outputs, name, absent)


def logits(model: nn.Module, x: Inputs) -> Any:
    return entry(outputs := call(model, x), "logits", outputs)


class Adapter(nn.Module):
    """Lets a model take its inputs as one argument, and return just its logits."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Inputs) -> Any:
        return logits(self.model, x)
