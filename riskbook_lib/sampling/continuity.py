"""Whether a risk is free of jumps, as control variates need. In doubt, it is not."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from riskbook_lib.sampling.target import Target

# Operations that are continuous wherever they are finite. Kinks do no harm.
_CONTINUOUS = """
    add sub rsub mul div neg reciprocal pow sqrt rsqrt abs addcmul lerp hypot
    exp expm1 log log1p log2 log10 sin cos sinh cosh tanh asin acos atan erf erfc
    sigmoid relu leaky_relu gelu silu elu softplus clamp clamp_min clamp_max
    maximum minimum max min amax amin logaddexp logsumexp _softmax _log_softmax
    special_log_ndtr log_sigmoid_forward mse_loss huber_loss smooth_l1_loss
    sum mean prod var std cumsum linalg_vector_norm mm bmm mv dot addmm addmv baddbmm
    convolution view _unsafe_view expand permute t transpose squeeze unsqueeze alias
    select slice split split_with_sizes unbind diagonal index gather cat stack roll
    flip repeat clone copy _to_copy zeros_like ones_like new_zeros new_ones
"""
_SEGMENTS, _HALVINGS = 64, 10


def is_continuous(target: Target, risk_of_weights: Any) -> bool:
    generator = torch.Generator(target.device).manual_seed(0)
    starts, ends = target.prior_draws(2 * _SEGMENTS, generator).chunk(2)
    weights = target.weights(starts.clone())
    with torch.no_grad(), _Watch(weights) as watch:
        risk_of_weights(weights).mul(1)  # so that the result is looked at too
    return watch.continuous and _slopes_fit(target, starts, ends)


def jumps_between(target: Target, positions: Tensor) -> bool:
    """Whether the risk jumps on the way from some of these positions to others."""
    count = min(len(positions) // 2, _SEGMENTS)
    some = positions[:: len(positions) // (2 * count)]
    return not _slopes_fit(target, some[:count], some[count : 2 * count])


class _Watch(TorchDispatchMode):
    """Follows every tensor that is made from the weights."""

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.continuous = True
        self._derived = {weights.untyped_storage()}  # shared by a tensor and its views

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operation(*args, **(kwargs or {}))
        given = [t for t in _tensors(args) if t.untyped_storage() in self._derived]
        if given:
            self._derived |= {t.untyped_storage() for t in _tensors(result)}
            self.continuous &= (
                operation.overloadpacket.__name__.rstrip("_") in _CONTINUOUS.split()
                and "rounding_mode" not in (kwargs or {})
                and all(t.dtype in (torch.float32, torch.float64) for t in given)
            )
        return result


def _tensors(values: Any) -> list[Tensor]:
    tensors = (each for each in tree_leaves(values) if isinstance(each, Tensor))
    return [each for each in tensors if each.layout == torch.strided]


def _slopes_fit(target: Target, starts: Tensor, ends: Tensor) -> bool:
    """Look along segments for what no operation shows: w / |w|, or a wrong gradient.

    Each is halved again and again, towards where its gradient explains its rise least.
    The rise over what is left must lie between those that its two ends predict.
    """
    directions = ends - starts

    def at(share: Tensor) -> Tensor:
        with torch.enable_grad():
            share = share.clone().requires_grad_()
            risk = target.risk(starts + share[:, None] * directions)
            (slope,) = torch.autograd.grad(risk.sum(), share)
        return torch.stack([share, risk, slope]).detach()

    def misfit(low: Tensor, high: Tensor) -> Tensor:
        width, rise, _ = high - low
        return (rise - width * (low[2] + high[2]) / 2).abs()

    low, high = (at(starts.new_full((len(starts),), end)) for end in (0, 1))
    for _ in range(_HALVINGS):
        middle = at((low[0] + high[0]) / 2)
        left = misfit(low, middle) > misfit(middle, high)
        low, high = low.where(left, middle), middle.where(left, high)
    width, rise, bend = (high - low).abs()
    rounding = 100 * torch.finfo(starts.dtype).eps * low[1].abs()
    return bool((misfit(low, high) <= width * bend + rise / 100 + rounding).all())
