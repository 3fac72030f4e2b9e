"""A Gaussian prior on a model's parameters, and the flat vector that they form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor, nn

_BIAS_SCALE = 0.1
_NORMALISATION = (
    nn.modules.batchnorm._NormBase,
    nn.GroupNorm,
    nn.LayerNorm,
    nn.RMSNorm,
)
_DENSE = (nn.Linear, nn.Bilinear, nn.modules.conv._ConvNd)
EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_NO_RELU = (nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase)


@dataclass(frozen=True)
class Prior:
    """An independent Gaussian on each of a model's parameters.

    By default, the weights of linear layers and convolutions are N(0, 2/fan_in). Those
    of recurrent layers and of attention's input projections are N(0, 1/fan_in).
    Embeddings are N(0, 1), and biases N(0, 0.1²). Normalisation layers, an embedding's
    padding row and parameters with requires_grad=False stay fixed. A weight that is
    pruned, or parametrized by one tensor, keeps its layer's rule.

    Any other parameter is judged by its values. If they vary, its standard deviation is
    their root mean square, to one figure. If all are zero it is 0.1. If all are some
    other number, as for a gain or a temperature, it stays fixed.

    Args:
        scale: one standard deviation for every sampled parameter, or a mapping from
            parameter names to those that differ from the default. Zero fixes one.
        local: centre the prior on the model's own weights instead of zero.
    """

    scale: float | Mapping[str, float] | None = None
    local: bool = False


def role_of(model: nn.Module, name: str) -> tuple[nn.Module, str]:
    """The layer that a parameter serves, and the name by which that layer knows it."""
    *path, own = name.split(".")
    if own == "original" and path[-2:-1] == ["parametrizations"]:
        *path, _, own = path
    layer = model.get_submodule(".".join(path))
    # Pruning moves `weight` to `weight_orig`, and leaves a plain tensor in its place.
    stem = own.removesuffix("_orig")
    return layer, stem if isinstance(vars(layer).get(stem), Tensor) else own


def _default_scale(owner: nn.Module, name: str, values: Tensor) -> float:
    if isinstance(owner, _NORMALISATION) or not values.requires_grad:
        return 0.0
    if values.numel() == 0:
        return 0.0
    if "bias" in name.split("_"):
        return _BIAS_SCALE
    if isinstance(owner, EMBEDDINGS) and name == "weight":
        return 1.0
    if isinstance(owner, _DENSE) and name == "weight" and values.ndim > 1:
        fan_in: float = values[0].numel()
        if isinstance(owner, nn.modules.conv._ConvTransposeNd):
            # Its axes are (in, out, ...), and a stride thins the inputs to each output.
            sizes = zip(owner.kernel_size, owner.stride, strict=True)
            fan_in = len(values) / owner.groups
            fan_in *= math.prod(max(size / stride, 1) for size, stride in sizes)
        return math.sqrt(2 / fan_in)
    if isinstance(owner, _NO_RELU) and values.ndim == 2:
        return math.sqrt(1 / values.shape[1])
    # Nothing but its own values says what a bare parameter is for.
    if not values.any():
        return _BIAS_SCALE
    if (values == values.flatten()[0]).all():
        return 0.0
    return float(f"{values.detach().square().mean().sqrt():.1g}")


def _default_scales(model: nn.Module) -> dict[str, float]:
    scales = {}
    for name, parameter in model.named_parameters():
        if not parameter.isfinite().all():
            raise ValueError(f"The parameter {name!r} holds NaN or infinity. Reset it.")
        scales[name] = _default_scale(*role_of(model, name), parameter)
    return scales


def resolve_scales(model: nn.Module, prior: Prior) -> dict[str, float]:
    """Each parameter's standard deviation, by name; zero where it stays fixed."""
    scales = _default_scales(model)
    if prior.scale is None:
        chosen = {}
    elif isinstance(prior.scale, Mapping):
        chosen = dict(prior.scale)
    else:
        chosen = {name: prior.scale for name, scale in scales.items() if scale}
    for name, scale in chosen.items():
        if name not in scales:
            raise ValueError(
                f"The prior names {name!r}, which the model lacks. Its parameters, "
                f"with tied ones under their first name, are: {', '.join(scales)}."
            )
        if not isinstance(scale, Real) or not 0 <= float(scale) < math.inf:
            raise ValueError(f"A prior's scale must be zero or more, not {scale!r}.")
        scales[name] = float(scale)
    if not any(scales.values()):
        raise ValueError(
            "The model has no parameter to sample. Unfreeze one, or give it a scale in "
            "Prior(scale={name: sd})."
        )
    return scales


class Layout:
    """Maps whitened vectors, on which the prior is N(0, I), to a model's parameters."""

    def __init__(
        self, model: nn.Module, scales: Mapping[str, float], local: bool, like: Tensor
    ) -> None:
        sampled = {n: p.detach() for n, p in model.named_parameters() if scales[n]}
        self.shapes = {name: values.shape for name, values in sampled.items()}
        self.sizes = [values.numel() for values in sampled.values()]
        self.dim = sum(self.sizes)
        self.centre, self.scale = like.new_zeros(2, self.dim)
        for name, piece in self.split(self.scale).items():
            piece.fill_(scales[name])
        for name, piece in self.split(self.centre).items() if local else ():
            piece.copy_(sampled[name])
        centres, deviations = self.split(self.centre), self.split(self.scale)
        for name in sampled:
            layer, role = role_of(model, name)
            row = layer.padding_idx if isinstance(layer, EMBEDDINGS) else None
            if row is not None and role == "weight":
                centres[name][row], deviations[name][row] = sampled[name][row], 0

    def weights(self, position: Tensor) -> Tensor:
        return torch.addcmul(self.centre, self.scale, position)

    def position(self, weights: Tensor) -> Tensor:
        return torch.where(self.scale > 0, (weights - self.centre) / self.scale, 0)

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of a vector, or of a batch of them, shaped like the parameters."""
        pieces = flat.split(self.sizes, dim=-1) if self.sizes else ()
        return {
            name: piece.reshape(flat.shape[:-1] + shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }


def draw(
    model: nn.Module, scales: Mapping[str, float], local: bool, seed: int
) -> dict[str, Tensor]:
    """Laid out in memory as the parameters are, so that rounding is the same too."""
    like = next(model.parameters())
    layout = Layout(model, scales, local, like)
    generator = torch.Generator().manual_seed(seed)
    position = torch.randn(layout.dim, generator=generator, device="cpu").to(like)
    weights = layout.split(layout.weights(position))
    return {
        n: torch.empty_like(model.get_parameter(n)).copy_(weights[n]) for n in weights
    }


def load_draw(
    model: nn.Module, scales: Mapping[str, float], local: bool, seed: int
) -> None:
    for name, values in draw(model, scales, local, seed).items():
        model.get_parameter(name).copy_(values)
