"""The emulated GPU's CUDA graphs, which repeat kernels and nothing else.

As on a real card, a graph reads the memory that it read when it was captured, skips all
Python, keeps the memory that its capture needed, and draws fresh random numbers.
"""

import weakref
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only


class _Made:
    """A view of what an earlier kernel of the graph put out."""

    def __init__(self, tensor, slot):
        self.slot, self.dtype = slot, tensor.dtype
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()


class _Kernel(NamedTuple):
    operator: object
    arguments: tuple
    slots: list  # for each output; None if it was changed in place


class Graph:
    def __init__(self, gpu):
        self._gpu, self._kernels, self._storages, self._drawn = gpu, [], [], {}
        self._pool, self._name = [], object()

    def register_generator_state(self, generator):
        self._drawn[generator] = generator.get_state()

    def pool(self):
        return self._pool

    def note(self, operator, args, kwargs, result):
        """Called for each kernel of a capture."""

        def operand(tensor):
            name, slot = getattr(tensor.untyped_storage(), "slot", (None, None))
            if name is self._name:
                return _Made(tensor, slot)
            return (
                tensor if hasattr(tensor.untyped_storage(), "block") else tensor.clone()
            )

        arguments, slots = tree_map_only(Tensor, operand, (args, kwargs)), []
        given = [x.untyped_storage() for x in _tensors((args, kwargs))]
        for storage in (output.untyped_storage() for output in _tensors(result)):
            fresh = not any(storage is other for other in given)
            slots.append(len(self._storages) if fresh else None)
            if fresh:
                storage.slot = self._name, len(self._storages)
                self._storages.append(weakref.ref(storage))
        self._kernels.append(_Kernel(operator, arguments, slots))

    def replay(self):
        self._gpu.launches["graph"] += 1
        made = {}

        def tensor(view):
            return torch.empty(0, dtype=view.dtype).set_(made[view.slot], *view.layout)

        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
            for operator, arguments, slots in self._kernels:
                args, kwargs = tree_map_only(_Made, tensor, arguments)
                outputs = _tensors(operator(*args, **kwargs))
                for slot, output in zip(slots, outputs, strict=True):
                    made[slot] = output.untyped_storage()
            for slot, reference in enumerate(self._storages):
                if (storage := reference()) is not None:
                    storage.copy_(made[slot])


@contextmanager
def capturing(gpu, graph, pool=None, stream=None, capture_error_mode="global"):
    """Stands in for `torch.cuda.graph`."""
    index, thread = gpu._locate().index, gpu._thread
    peak, before = gpu.peak[index], gpu.allocated[index]
    gpu.peak[index], thread.graph = before, graph
    try:
        yield
    finally:
        needed, thread.graph = gpu.peak[index] - before, None
        gpu.peak[index] = max(peak, gpu.peak[index])
    graph._pool = graph._pool if pool is None else pool
    if (more := needed - sum(each.numel() for each in graph._pool)) > 0:
        graph._pool.append(torch.empty(more, dtype=torch.uint8, device=gpu._locate()))
    # A real capture runs nothing.
    for generator, state in graph._drawn.items():
        generator.set_state(state)
    for reference in graph._storages:
        if (storage := reference()) is not None:
            with _disable_current_modes():
                storage.fill_(0)


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
