"""The arguments of a recorded call: which may change, and which fix the recording."""

import threading
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

RECORDING = threading.RLock()  # a process may trace or capture one call at a time


class Arguments:
    """Nested in tuples, lists and dicts. Tensors and floats may change between calls.

    All else belongs to the `signature`, as do the tensors' shapes.
    """

    def __init__(self, *arguments: Any) -> None:
        self._leaves, self._structure = tree_flatten(arguments)
        self.values = [
            leaf for leaf in self._leaves if isinstance(leaf, Tensor | float)
        ]
        self.signature: Hashable = tuple(map(_kind, self._leaves))
        self.shapes: Hashable = tuple(map(_kind, self.values))
        self.device = next(v.device for v in self.values if isinstance(v, Tensor))

    def tensors(self, copy: bool = False) -> list[Tensor]:
        """The values, as contiguous tensors."""
        return [
            value.to(memory_format=torch.contiguous_format, copy=copy).contiguous()
            if isinstance(value, Tensor)
            else torch.full((), value, dtype=torch.float64, device=self.device)
            for value in self.values
        ]

    def holding(self, tensors: list[Tensor]) -> tuple[Any, ...]:
        """The arguments, with these in place of the values."""
        supply = iter(tensors)
        leaves = (
            next(supply) if isinstance(leaf, Tensor | float) else leaf
            for leaf in self._leaves
        )
        return tuple(tree_unflatten(leaves, self._structure))


def _kind(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return float if isinstance(leaf, float) else leaf
