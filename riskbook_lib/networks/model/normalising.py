"""Layers that normalise by what they stored in training, which eval mode freezes."""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm

from riskbook_lib.networks.model.copying import copied
from riskbook_lib.networks.model.examples import TRIAL, Inputs, call, first_input, take
from riskbook_lib.networks.model.prior import Prior, load_draw, resolve_scales
from riskbook_lib.sampling.devices import full_precision

_Model = TypeVar("_Model", bound=nn.Module)
_DRAWS = 32


class _ExactSpectralNorm(_SpectralNorm):
    def forward(self, weight: Tensor) -> Tensor:
        matrix = self._reshape_weight_to_matrix(weight) if weight.ndim > 1 else weight
        return weight / torch.linalg.norm(matrix, 2)


class _ExactSpectralNormHook(SpectralNorm):
    def compute_weight(self, module: nn.Module, do_power_iteration: bool) -> Tensor:
        weight = getattr(module, f"{self.name}_orig")
        return weight / torch.linalg.norm(self.reshape_weight_to_matrix(weight), 2)


_EXACT = {_SpectralNorm: _ExactSpectralNorm, SpectralNorm: _ExactSpectralNormHook}


def make_spectral_norms_exact(model: nn.Module, scales: Mapping[str, float]) -> None:
    """The stored singular vectors belong to the model's own weights, not to a draw."""
    for name in filter(scales.get, scales):
        holder = model.get_submodule(name.rpartition(".")[0])
        for step in [*holder.children(), *holder._forward_pre_hooks.values()]:
            if type(step) in _EXACT:
                step.__class__ = _EXACT[type(step)]  # type: ignore[assignment]


def _is_untrained(layer: Any) -> bool:
    return (
        isinstance(layer, nn.modules.batchnorm._NormBase)
        and layer.running_mean is not None
        and not layer.running_mean.any()
        and bool((layer.running_var == 1).all())  # type: ignore[union-attr]
    )


@torch.no_grad()
def set_statistics(model: nn.Module, scales: Mapping[str, float], x: Inputs) -> bool:
    """Give each untrained BatchNorm one mean and variance, and say if there was any.

    They are pooled over its channels, the first examples and draws from the prior, the
    last of which stays in the model. Each draw is normalised by the pool so far.
    """
    moments: dict[nn.Module, list[Tensor]] = {}

    def pool(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        seen = moments.setdefault(layer, [])
        seen.append(torch.stack(torch.var_mean(inputs[0], correction=0)))
        variances, means = torch.stack(seen).T
        layer.running_mean.fill_(means.mean())
        layer.running_var.fill_(variances.mean() + means.var(correction=0))

    untrained = filter(_is_untrained, model.modules())
    hooks = [layer.register_forward_pre_hook(pool) for layer in untrained]
    like = first_input(x)
    rows = torch.arange(_DRAWS * TRIAL, device=like.device) % len(like)
    for seed, chosen in enumerate(rows.chunk(_DRAWS) if hooks else ()):
        load_draw(model, scales, False, seed)
        call(model, take(x, chosen))
    for hook in hooks:
        hook.remove()
    return bool(moments)


def with_statistics(model: _Model, x: Tensor, prior: Prior) -> _Model:
    """The model, or a copy that is normalised as its landscape on `x` would be."""
    if prior.local or not any(map(_is_untrained, model.modules())):
        return model
    model, scales = copied(model), resolve_scales(model, prior)
    like = next(model.parameters())
    make_spectral_norms_exact(model, scales)
    with full_precision(like.device):
        set_statistics(model, scales, x[: _DRAWS * TRIAL].to(like))
    return model
