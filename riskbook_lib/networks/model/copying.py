"""Copy a user's model, and check that the copy does not lean on the original.

`deepcopy` leaves a lambda pointing at the original's layers, and cuts a view off from
its parameter. Either way, the copy computes with weights that no draw can change.
"""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from riskbook_lib._warnings import warn
from riskbook_lib.networks.model.inputs import Inputs
from riskbook_lib.networks.model.prior import Prior, load_draw, resolve_scales
from riskbook_lib.networks.model.randomness import private_randomness

_Model = TypeVar("_Model", bound=nn.Module)


class Original(NamedTuple):
    """Our copy of the user's model, with its prior. Only copies of it are run."""

    model: nn.Module
    scales: dict[str, float]
    local: bool
    device: torch.device

    def copy(self, seed: int | None = None) -> nn.Module:
        """On the device. Given a seed, it holds a draw from the prior."""
        model = copy.deepcopy(self.model).to(self.device)
        if seed is not None:
            load_draw(model, self.scales, self.local, seed)
        return model


def copied(model: _Model, memo: dict[int, Any] | None = None) -> _Model:
    """A deep copy, in eval mode. `memo` is filled in as by `copy.deepcopy`."""
    memo = {} if memo is None else memo
    # deepcopy refuses a tensor that is part of a graph, such as a saved activation.
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
                memo.setdefault(id(memo), []).append(value)
    try:
        model = copy.deepcopy(model, memo)
    except Exception as error:
        raise TypeError(
            f"The model cannot be copied, so it cannot be left untouched: {error}"
        ) from error
    model.eval()
    return model


def call_with(model: nn.Module, weights: Mapping[str, Tensor], x: Inputs) -> Tensor:
    """The outputs with these weights swapped in, which leave no trace in the model.

    `functional_call` alone leaves them in a layer that is listed twice, and in any
    attribute that a pass sets, as pruning does. The model could not then be copied.
    """
    layers = dict(model.named_modules())
    given = {id(p): weights[n] for n, p in model.named_parameters() if n in weights}
    swaps = {
        name: given[id(p)]
        for path, layer in layers.items()
        for name, p in layer.named_parameters(path, False, remove_duplicate=False)
        if id(p) in given
    }
    attributes = [(vars(layer), vars(layer).copy()) for layer in layers.values()]
    try:
        outputs: Tensor = functional_call(model, swaps, (x,), tie_weights=False)
    finally:
        for now, before in attributes:
            now.clear()
            now.update(before)
    return outputs


def _addresses(tensor: Tensor) -> range:
    """The memory that a tensor fills, or only its start if there may be gaps."""
    if nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided:
        return range(0)
    start = tensor.data_ptr()
    return range(start, start + (tensor.nbytes if tensor.is_contiguous() else 1))


class _TensorWatcher(TorchFunctionMode):
    """Finds where a copy uses the original's tensors, or cut-off views of them.

    Each is replaced by a stand-in, so the original is never written to.
    """

    def __init__(self, original: nn.Module) -> None:
        memo: dict[int, Any] = {}
        self.copy = copied(original, memo)
        own = dict([*original.named_parameters(), *original.named_buffers()])
        self._memory = {name: _addresses(tensor) for name, tensor in own.items()}
        self._views = {
            id(memo[id(value)]): name
            for value in memo.get(id(memo), [])  # all that was copied
            if isinstance(value, Tensor)
            and (name := self._holder(value))
            and value is not own[name]
        }
        self._kept = memo  # so that no id is used again
        self._registered = set(map(id, self.copy.parameters()))
        self.found: dict[str, list[tuple[Tensor, int]]] = {}
        self.unregistered: dict[int, tuple[int, ...]] = {}
        self.blanked: str | None = None

    def _holder(self, tensor: Tensor) -> str | None:
        start = _addresses(tensor).start
        return next((name for name, at in self._memory.items() if start in at), None)

    def _stand_in(self, tensor: Tensor) -> Tensor:
        name = self._views.get(id(tensor)) or self._holder(tensor)
        if name is None:
            trainable = isinstance(tensor, nn.Parameter) and tensor.requires_grad
            if trainable and id(tensor) not in self._registered:
                self.unregistered[id(tensor)] = tuple(tensor.shape)
            return tensor
        other = (
            tensor.clone().fill_(torch.nan) if name == self.blanked else tensor.clone()
        )
        self.found.setdefault(name, []).append((other, other._version))
        return other

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(Tensor, self._stand_in, (args, kwargs or {}))
        return function(*args, **kwargs)


@private_randomness()
def require_independent(
    model: nn.Module, run: Callable[[nn.Module], Tensor], prior: Prior
) -> None:
    """Check that in `run(copy)`, the copy's own parameters are all that is sampled."""
    watcher = _TensorWatcher(model)

    def outputs(blanked: str | None) -> Tensor | None:
        watcher.blanked = blanked
        with suppress(Exception), watcher:  # later checks explain a model that fails
            return run(watcher.copy).clone()
        return None

    usual = outputs(None)
    for name, uses in list(watcher.found.items()):
        changed = any(tensor._version != version for tensor, version in uses)
        if not changed and usual is not None:
            if not resolve_scales(watcher.copy, prior).get(name):
                continue
            # Unlike any number, NaN gets past a dead ReLU or a layer of zeros.
            blank = outputs(name)
            changed = blank is None or not torch.equal(usual, blank)
        if changed:
            raise ValueError(
                f"The model reaches {name!r} through a stored lambda, closure or view, "
                "which a copy of the model cannot follow. Use a method that looks it "
                "up on self at each call."
            )
    if watcher.unregistered:
        warn(
            "The model uses parameters that model.parameters() does not list, so they "
            f"stay fixed. Their shapes are {list(watcher.unregistered.values())}. To "
            "sample them, keep their layers in an nn.ModuleList or nn.ModuleDict."
        )
