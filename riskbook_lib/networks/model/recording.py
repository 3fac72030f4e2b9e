"""Record one pass of a model, as a graph of the calls that sampled weights affect.

torch's own tracers give up on many models that people write, so this watches a real
pass. In the graph, a `get_attr` node is a sampled weight, and a `placeholder` is any
tensor that no sampled weight affects.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from riskbook_lib.networks.model.examples import Inputs, cloned

_METADATA = {"__get__", "__len__", "size", "dim", "numel", "stride"}
_METADATA |= {"is_contiguous", "is_floating_point", "is_complex"}
_READS = {"__bool__", "__int__", "__float__", "item", "tolist", "numpy"}
_IDLE = {"dropout", "contiguous"}  # the first, as the model is deterministic
RESHAPES = {"squeeze", "flatten", "view", "reshape", "getitem"}


class Recording(TorchFunctionMode):
    """The pass `run(x)`, in which the `sampled` tensors go by their names.

    Attributes:
        values: what each node held.
        overwriting: the calls that change their first argument in place.
        branches: whether Python read a tensor's values, so another pass may differ.
        escape: a call that took a sampled weight's effect out of the graph, if any.
        has_frozen_work: whether a fixed matrix acts where no sampled weight does.
    """

    def __init__(
        self, run: Callable[[Inputs], Tensor], sampled: Mapping[str, Tensor], x: Inputs
    ) -> None:
        self.graph, self.inputs = fx.Graph(), cloned(x)
        self.values: dict[fx.Node, Any] = {}
        self.overwriting: set[fx.Node] = set()
        self.branches, self.escape, self.has_frozen_work = False, "", False
        # Each tensor is kept, here or in `values`, so that no id is used again.
        self._affected: dict[int, fx.Node] = {}
        self._fixed: dict[tuple[int, int], tuple[fx.Node, Tensor]] = {}
        for name, weights in sampled.items():
            self._note(self.graph.create_node("get_attr", name), weights)
        with self:
            self.outputs = run(self.inputs)
        self.end = self.graph.output(self.node_of(self.outputs))
        self.changes_inputs = any(map(_writes, leaves_of(self.inputs)))

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        used = leaves_of((args, kwargs))
        self.branches |= name in _READS
        if not any(id(each) in self._affected for each in used):
            self.has_frozen_work |= name not in _METADATA and any(map(_is_matrix, used))
            return function(*args, **kwargs)
        arguments, writes = (
            map_aggregate((args, kwargs), self.node_of),
            _writes(used[0]),
        )
        result = function(*args, **kwargs)
        made = args[0] if name == "__setitem__" else result
        if any(isinstance(each, Tensor) for each in leaves_of(made)):
            node = self.graph.call_function(function, *arguments)
            self._note(node, made)
            if _writes(used[0]) != writes:
                self.overwriting.add(node)
        elif name not in _METADATA:
            self.escape = name
        return result

    def _note(self, node: fx.Node, value: Any) -> None:
        self.values[node] = value
        if isinstance(value, Tensor):
            self._affected[id(value)] = node
        elif isinstance(value, tuple | list):
            for index, item in enumerate(value):
                part = self.graph.call_function(operator.getitem, (node, index))
                self._note(part, item)

    def node_of(self, value: Any) -> Any:
        """The node for a tensor as it is now. Anything else stands for itself."""
        if not isinstance(value, Tensor) or id(value) in self._affected:
            return self._affected.get(id(value), value)
        if (key := (id(value), _writes(value))) not in self._fixed:
            node = self.graph.placeholder("fixed")
            self._fixed[key] = node, value
            # The model may yet overwrite it.
            self.values[node] = value.data if _is_matrix(value) else value.clone()
        return self._fixed[key][0]

    def upstream(self, user: fx.Node) -> list[fx.Node]:
        """In order, every node that may affect the first argument of `user`."""
        nodes, needed = list(self.graph.nodes), {user.args[0]}
        for node in reversed(nodes[: nodes.index(user)]):
            if node in needed or node in self.overwriting:
                needed |= {node, *node.all_input_nodes}
        return [node for node in nodes if node in needed]

    def used_weights(self) -> list[str]:
        return [str(n.target) for n in self.upstream(self.end) if n.op == "get_attr"]

    def last_calls(self) -> Iterator[fx.Node]:
        """Back from the output, each being the first argument of the one before."""
        node = self.end.args[0]
        while isinstance(node, fx.Node) and node.op == "call_function" and node.args:
            if call_name(node) not in _IDLE:
                yield node
            node = node.args[0]

    def ends_in(self, name: str) -> bool:
        names = map(call_name, self.last_calls())
        return next((each for each in names if each not in RESHAPES), "") == name


def leaves_of(nest: Any) -> list[Any]:
    found: list[Any] = []
    map_aggregate(nest, found.append)
    return found


def call_name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", "").strip("_")


def _writes(value: Any) -> int:
    """How often a tensor has been changed in place."""
    counted = isinstance(value, Tensor) and not value.is_inference()
    return value._version if counted else 0


def _is_matrix(value: Any) -> bool:
    """Whether it is a weight whose work is worth saving, unlike a gain or a bias."""
    return isinstance(value, nn.Parameter) and value.ndim > 1
