"""The lower cut of a recording: whatever no sampled weight affects need run only once.

Each placeholder of the graph is a constant, or a feature: a tensor that grows with the
batch. The features take the place of the examples, and the calls are played back.
"""

import operator
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate
from torch.overrides import resolve_name

from riskbook_lib.networks.model.copying import call_with
from riskbook_lib.networks.model.examples import TRIAL, Inputs, cloned, first_input
from riskbook_lib.networks.model.head import DenseHead
from riskbook_lib.networks.model.prior import EMBEDDINGS, role_of
from riskbook_lib.networks.model.purity import alike
from riskbook_lib.networks.model.recording import Recording, leaves_of

FEWER = 3  # examples in a second recording, which shows what grows with the batch
_UNEVEN = "the sampled layers do not treat every batch in the same way"
_function = cache(pkgutil.resolve_name)


class ReplayError(Exception):
    """Says why the fixed layers must run again with the others."""


@dataclass(frozen=True)
class _Value:
    """Stands for what a node holds."""

    node: str


@dataclass(frozen=True)
class _Size:
    """Stands for a multiple of the number of examples."""

    multiple: int


class _Call(nn.Module):
    """A node in a form that can be pickled. As a layer, its activations are counted."""

    def __init__(self, node: fx.Node, with_fewer: fx.Node) -> None:
        super().__init__()
        indexes = node.target is operator.getitem
        self.name = node.name
        self.path = "operator.getitem" if indexes else resolve_name(node.target)
        if not self.path:
            raise ReplayError(f"its call of {node.target} cannot be played back")
        others = leaves_of((with_fewer.args, with_fewer.kwargs))

        def for_any_batch(leaf: Any) -> Any:
            other = others.pop(0)
            if isinstance(leaf, fx.Node):
                return _Value(leaf.name)
            return _Size(leaf // TRIAL) if type(leaf) is int and leaf != other else leaf

        self.arguments = map_aggregate((node.args, node.kwargs), for_any_batch)

    def forward(self, fill: Callable[[Any], Any]) -> Any:
        args, kwargs = map_aggregate(self.arguments, fill)
        result = _function(self.path)(*args, **kwargs)
        return args[0] if result is None else result  # as from __setitem__


class Replay(nn.Module):
    """The calls between a model's features and its head, or else its output."""

    def __init__(
        self, model: nn.Module, head: DenseHead, recording: Recording, fewer: Recording
    ) -> None:
        super().__init__()
        self.holders = nn.ModuleList(_holder(model, n) for n in head.weights_below)
        paths = [path for path, _ in self.named_parameters()]
        self._paths = dict(zip(head.weights_below, paths, strict=True))
        self._outline, self._end = _outline(recording), str(head.start.args[0])
        self._overwrites = bool(recording.overwriting)
        self._weights: dict[str, str] = {}  # the path for each node
        self._counters: list[str] = []  # as in outputs[arange(len(x)), last_position]
        self._axes: dict[str, tuple[int, bool]] = {}  # is another merged with it?
        self.calls, twins = nn.ModuleList(), self._nodes(fewer)
        for node in recording.upstream(head.start):
            twin = twins[node.name]
            if node.op == "get_attr":
                self._weights[node.name] = self._paths[str(node.target)]
            elif node.op == "call_function":
                self.calls.append(_Call(node, twin))
            else:
                self._sort(node.name, recording.values[node], fewer.values[twin])

    def _sort(self, name: str, value: Tensor, with_fewer: Tensor) -> None:
        sizes = enumerate(zip(value.shape, with_fewer.shape, strict=True))
        axis = next((axis for axis, (a, b) in sizes if a != b), None)
        if axis is None:
            self.register_buffer(name, value)
        elif _counts(value) and _counts(with_fewer):
            self._counters.append(name)
        else:
            self._axes[name] = axis, value.shape[axis] != TRIAL

    def _nodes(self, recording: Recording) -> dict[str, fx.Node]:
        if recording.escape:
            raise ReplayError(
                f"it calls {recording.escape}() on a value that the weights affect"
            )
        if _outline(recording) != self._outline:
            raise ReplayError(_UNEVEN)
        return {node.name: node for node in recording.values}

    def features(self, recording: Recording) -> Inputs:
        """What `forward` needs in order to play that pass back, as it then does."""
        nodes, values, parts = self._nodes(recording), recording.values, {}
        for name, (axis, merged) in self._axes.items():
            part = values[nodes[name]].movedim(axis, 0)
            part = part.unflatten(0, (len(recording.outputs), -1)) if merged else part
            parts[name] = part.contiguous()
        x = parts if len(parts) > 1 else first_input(parts)
        weights = {path: values[nodes[name]] for name, path in self._weights.items()}
        if not alike(values[nodes[self._end]], call_with(self, weights, x)):
            raise ReplayError(_UNEVEN)
        return x

    def forward(self, x: Inputs) -> Tensor:
        x = cloned(x) if self._overwrites else x
        count, device = len(first_input(x)), first_input(x).device
        values: dict[str, Any] = dict(self._buffers)
        values |= {n: operator.attrgetter(p)(self) for n, p in self._weights.items()}
        values |= {name: torch.arange(count, device=device) for name in self._counters}
        for name, (axis, merged) in self._axes.items():
            part = x[name] if isinstance(x, dict) else x
            part = part.flatten(0, 1) if merged else part
            values[name] = part.movedim(0, axis).contiguous() if axis else part

        def fill(leaf: Any) -> Any:
            if isinstance(leaf, _Value):
                return values[leaf.node]
            if isinstance(leaf, _Size):
                return leaf.multiple * count
            return device if isinstance(leaf, torch.device) else leaf

        call: Any
        for call in self.calls:
            values[call.name] = call(fill)
        outputs: Tensor = values[self._end]
        return outputs


def _holder(model: nn.Module, name: str) -> nn.Module:
    """A module with just that parameter. An embedding's prior depends on its layer."""
    layer, _ = role_of(model, name)
    alone = nn.ParameterList([model.get_parameter(name)])
    return layer if isinstance(layer, EMBEDDINGS) else alone


def _outline(recording: Recording) -> list[str]:
    return [f"{node}{node.all_input_nodes}" for node in recording.graph.nodes]


def _counts(values: Tensor) -> bool:
    return values.dtype == torch.int64 and values.tolist() == list(range(len(values)))
