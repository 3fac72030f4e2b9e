"""Compiles a function of tensors, so that its elementwise kernels merge."""

import logging
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from riskbook_lib.sampling.fast.arguments import RECORDING, Arguments

# Otherwise kernels are picked by timing them, and a resumed run would round otherwise.
_OPTIONS: dict[str, Any] = {"deterministic": True}


class Fused:
    """Calls `function`, compiled once for each signature of its `Arguments`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    def __call__(self, *given: Any) -> Any:
        arguments = Arguments(*given)
        if compiled := self._compiled.get(arguments.signature):
            return compiled(*arguments.tensors())
        with RECORDING, _quietly():
            compiled = self._compile(arguments)
            result = compiled(*arguments.tensors())
        self._compiled[arguments.signature] = compiled
        return result

    def _compile(self, arguments: Arguments) -> Callable[..., Any]:
        """From a trace, which sees through autograd, and has no limit on variants."""
        from torch.fx.experimental.proxy_tensor import make_fx  # slow to import

        def flat(*tensors: Tensor) -> Any:
            return self._function(*arguments.holding(list(tensors)))

        trace = make_fx(flat)(*arguments.tensors(copy=True))
        return torch.compile(
            trace.forward, fullgraph=True, dynamic=False, options=_OPTIONS
        )


@contextmanager
def _quietly() -> Iterator[None]:
    """The compiler advises on its own affairs, and a chapter may print no warning."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
