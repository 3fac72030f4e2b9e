"""The tuned forward pass: the same function as the model's, computed sooner."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import vmap

from riskbook_lib.networks.model.copying import call_with
from riskbook_lib.networks.model.examples import Inputs, first_input, parts_of, trial
from riskbook_lib.networks.model.losses import TwoScores

ACTIVATIONS = (
    *(nn.ReLU, nn.LeakyReLU, nn.ReLU6, nn.ELU, nn.SELU, nn.CELU, nn.GELU, nn.SiLU),
    *(nn.Mish, nn.Softplus, nn.Tanh, nn.Sigmoid, nn.Hardtanh, nn.Hardswish),
)
_IDLE = (nn.Identity, nn.modules.dropout._DropoutNd)  # in eval mode
_FRESH_OUTPUT = (nn.Conv2d, nn.Linear, nn.MaxPool2d)
_CPU_CHUNK = 2**22  # activations for each thread; about its share of the cache


def is_untouched(layer: nn.Module) -> bool:
    """Whether calling the layer runs its class's `forward`, and nothing else."""
    return not (
        layer._forward_hooks
        or layer._forward_pre_hooks
        or nn.modules.module._global_forward_hooks
        or nn.modules.module._global_forward_pre_hooks
        or "forward" in vars(layer)
        or type(layer).__call__ is not nn.Module.__call__
    )


def is_plain_sequence(model: nn.Module) -> bool:
    """Whether the model does nothing but call its children in turn."""
    return (
        isinstance(model, nn.Sequential)
        and type(model).forward is nn.Sequential.forward
        and is_untouched(model)
    )


def leaves(model: nn.Module) -> Iterator[nn.Module]:
    if not is_plain_sequence(model):
        yield model
        return
    assert isinstance(model, nn.Sequential)
    for layer in model:
        yield from leaves(layer)


def tuned(model: nn.Module) -> nn.Module:
    """The model in eval mode, rearranged; its parameters keep their order.

    Each layer of the result does just what its class says. One with a hook or a
    replaced `forward` is wrapped, so that no test of its type can pass it over.
    """
    if not is_plain_sequence(model):
        return model
    layers = [
        layer if is_untouched(layer) else nn.Sequential(layer)
        for layer in leaves(model)
        if not (isinstance(layer, _IDLE) and is_standard(layer))
    ]
    for i in range(len(layers) - 1):
        # The two commute, and pooling first leaves a quarter of the work.
        if type(layers[i]) is nn.ReLU and type(layers[i + 1]) is nn.MaxPool2d:
            layers[i], layers[i + 1] = layers[i + 1], layers[i]
    for i, layer in enumerate(layers):
        if type(layer) is nn.ReLU:
            layers[i] = nn.ReLU(i > 0 and type(layers[i - 1]) in _FRESH_OUTPUT)
        elif getattr(layer, "inplace", False):  # it could overwrite the data
            layers[i] = copy.copy(layer)
            layers[i].inplace = False  # type: ignore[assignment]
    return nn.Sequential(*layers)


def activations_per_example(model: nn.Module, x: Inputs) -> int:
    """How many numbers the model's layers put out for one example."""
    sizes = [2 * part[0].numel() for part in parts_of(x).values()]

    def count(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, tuple):  # a recurrent or attention layer's
            output = output[0]
        if isinstance(output, Tensor) and not getattr(module, "inplace", False):
            sizes.append(output.numel())
        if isinstance(module, nn.MultiheadAttention):
            tokens = output.numel() // (2 * module.embed_dim)
            sizes.append(3 * output.numel() + 2 * module.num_heads * tokens**2)

    counted = [
        module
        for module in model.modules()
        if isinstance(module, nn.MultiheadAttention) or not list(module.children())
    ]
    hooks = [module.register_forward_hook(count) for module in counted]
    try:
        model(trial(x, 2))
    finally:
        for hook in hooks:
            hook.remove()
    return sum(sizes) // 2


def chunk_size(activations: int, device: torch.device) -> int:
    """Examples to score at once: a cache's worth, or a share of a GPU's memory."""
    budget = _CPU_CHUNK * torch.get_num_threads()
    if device.type == "cuda":
        budget = torch.cuda.get_device_properties(device).total_memory // 64
    elif device.type == "mps":
        budget = torch.mps.recommended_max_memory() // 64
    return max(1, budget // activations)


def outputs_of_chains(
    model: nn.Module, parameters: dict[str, Tensor], x: Inputs, together: bool
) -> Tensor:
    """(chains, examples, ...), given each chain's parameters; one chain if none.

    Chains run `together` in one batch, or else in turn, which suits a CPU's cache.
    """
    standard = is_plain_sequence(model) and all(map(is_standard, model.children()))
    # A bare squeeze() in the model would take a lone example's axis too.
    like = first_input(x)
    batch = trial(x, 2) if len(like) == 1 and not standard else x
    channels_last = like.is_cpu or torch.is_autocast_enabled(like.device.type)

    def outputs(own: dict[str, Tensor]) -> Tensor:
        if standard and not together and channels_last:
            # `to` rather than `contiguous`, which skips filters with one input channel.
            own = {
                name: p.to(memory_format=torch.channels_last) if p.ndim == 4 else p
                for name, p in own.items()
            }
        return call_with(model, own, batch)[: len(like)]

    if not parameters:
        return outputs({})[None]
    if together:
        batched: Tensor = vmap(outputs)(parameters)
        return batched
    rows = zip(*parameters.values(), strict=True)
    return torch.stack([outputs(dict(zip(parameters, r, strict=True))) for r in rows])


def is_standard(layer: nn.Module) -> bool:
    """Whether the layer runs only torch's own code, and so takes any memory layout."""
    return all(
        (type(part).__module__.startswith("torch.nn.") or type(part) is TwoScores)
        and is_untouched(part)
        for part in layer.modules()
    )
