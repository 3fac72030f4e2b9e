"""Records a function's kernels as a CUDA graph, and launches them all at once."""

import threading
import warnings
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from riskbook_lib.sampling.fast.arguments import RECORDING, Arguments
from riskbook_lib.sampling.fast.path import REPLAY, Path

Result = TypeVar("Result")
FEWEST_TO_REPLAY = 6  # calls; making a graph costs about as much as three
_MOST_GRAPHS = 24  # as each keeps its result's memory
_WAITED = "called a synchronizing CUDA operation"  # PyTorch's warning
_UNCAPTURED = "a move needs the host, as for numpy, a branch on a value or a copy"


class Replay:
    """Calls functions through graphs, one for each signature of their `Arguments`.

    A graph fixes all that its function reads from elsewhere, so `clear` must follow any
    change to that. It draws the same random numbers as the function would.
    """

    def __init__(self, path: Path, generator: torch.Generator) -> None:
        self._path, self._generator = path, generator
        self._stream: Any = None
        self._screened: set[str] = set()
        self._inputs: dict[Hashable, list[Tensor]] = {}
        self._graphs: dict[Hashable, tuple[Any, Any]] = {}  # each with its result

    def suits(self, name: str, trial: Callable[[], Any]) -> bool:
        """Whether code like `trial` can be captured, as a failure is hard to undo."""

        def fault() -> str | None:
            if name in self._screened:
                return None
            self._screened.add(name)
            state = self._generator.get_state()
            try:
                return _UNCAPTURED if _waits(trial) else None
            finally:
                self._generator.set_state(state)

        return self._path.allows(REPLAY, name, fault)

    def __call__(self, function: Callable[..., Result], *given: Any) -> Result:
        if len(self._graphs) > _MOST_GRAPHS:
            self.clear()
        arguments = Arguments(*given)
        inputs, key = self._load(arguments), (function, arguments.signature)
        if key not in self._graphs:
            return self._first(key, lambda: function(*arguments.holding(inputs)))
        graph, result = self._graphs[key]
        graph.replay()
        return _copied(result)

    def clear(self) -> None:
        self._graphs, self._inputs = {}, {}

    def _load(self, arguments: Arguments) -> list[Tensor]:
        """Into the tensors that graphs read. Those with equal shapes share them."""
        shapes = arguments.shapes
        if shapes not in self._inputs:
            self._inputs[shapes] = arguments.tensors(copy=True)
        for held, value in zip(self._inputs[shapes], arguments.values, strict=True):
            held.copy_(value) if isinstance(value, Tensor) else held.fill_(value)
        return self._inputs[shapes]

    def _first(self, key: Hashable, call: Callable[[], Result]) -> Result:
        """The plain result, which a new graph must then match bit for bit."""
        generator, device = self._generator, self._generator.device
        self._stream = self._stream or torch.cuda.Stream(device)
        with RECORDING, torch.cuda.device(device):
            torch.cuda.synchronize()
            before = generator.get_state()
            # On the stream that will capture, for which cuBLAS must first be set up.
            with torch.cuda.stream(self._stream):
                expected = _copied(call())
            torch.cuda.synchronize()
            after = generator.get_state()

            def fault() -> str | None:
                graph, result = self._graphs[key] = self._capture(call)
                generator.set_state(before)
                graph.replay()
                in_step = torch.equal(generator.get_state(), after)
                same = in_step and _identical(result, expected)
                return None if same else "it differed from the plain path"

            if not self._path.allows(REPLAY, object(), fault):
                self.clear()
            generator.set_state(after)
        return expected

    def _capture(self, call: Callable[[], Result]) -> tuple[Any, Result]:
        graph = torch.cuda.CUDAGraph()
        if hasattr(graph, "register_generator_state"):
            # New releases find the generator themselves, and say so.
            with warnings.catch_warnings(action="ignore"):
                graph.register_generator_state(self._generator)
        # Results are copied out at once, so the graphs can share their memory.
        pool = next((other.pool() for other, _ in self._graphs.values()), None)
        with (
            torch.cuda.stream(self._stream),  # which a failed capture would not leave
            torch.cuda.graph(graph, pool, self._stream, "thread_local"),
        ):
            return graph, call()


def _waits(trial: Callable[[], Any]) -> bool:
    """Whether the host waits for the card in `trial`, as to read or send a number."""
    waiting = set()

    def note(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message).startswith(_WAITED):
            waiting.add(threading.get_ident())

    with RECORDING:
        # The mode is the whole process's, so another thread's warning may come late.
        warnings.filterwarnings("ignore", _WAITED)
        with warnings.catch_warnings(action="always"):
            warnings.showwarning, mode = note, torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                trial()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
    return threading.get_ident() in waiting


def _tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _copied(result: Result) -> Result:
    copy: Result = tree_map_only(Tensor, Tensor.clone, result)
    return copy


def _identical(found: Any, expected: Any) -> bool:
    pairs = zip(_tensors(found), _tensors(expected), strict=True)
    return all(torch.allclose(a, b, rtol=0, atol=0, equal_nan=True) for a, b in pairs)
