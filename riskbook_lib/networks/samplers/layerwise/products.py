"""Large matrix products, by the fastest route that the processor has."""

from functools import cache

import torch
from torch import Tensor

from riskbook_lib.sampling.devices import cpu_capabilities

_LARGE = 2**22  # multiplications; in fewer, a call's overhead is what counts
_BLOCK = 256


@cache
def _prefers_onednn() -> bool:
    """`@` calls MKL, which beats oneDNN on Intel's processors but not on AMD's."""
    known = cpu_capabilities()
    amd = known.get("avx512_f") and "Intel" not in str(known.get("cpu_name"))
    return bool(amd) and torch.backends.mkldnn.is_available()


def dots(rows: Tensor, others: Tensor) -> Tensor:
    """rows @ othersᵀ for each chain."""
    large = rows[0].numel() * others.shape[1] >= _LARGE
    no_gradient = not (rows.requires_grad or others.requires_grad)
    usual = rows.is_cpu and rows.dtype == torch.float32
    if not (large and no_gradient and usual and _prefers_onednn()):
        return rows @ others.mT
    linear = torch.ops.mkldnn._linear_pointwise
    # oneDNN is a thousand times slower if the second matrix has gaps in memory.
    dense = (each if each.T.is_contiguous() else each.contiguous() for each in others)
    pairs = zip(rows, dense, strict=True)
    return torch.stack([linear(a, b, None, "none", [], "") for a, b in pairs])


def symmetric_dots(rows: Tensor, others: Tensor) -> Tensor:
    """`dots` at half the cost, for a result that is known to be symmetric."""
    if not rows.is_cpu:  # where a launch costs more than the saving
        return dots(rows, others)
    size = rows.shape[1]
    result = rows.new_empty(len(rows), size, size)
    for start in range(0, size, _BLOCK):
        end = start + _BLOCK
        block = dots(rows[:, :end], others[:, start:end])
        result[:, start:end, :end] = block.mT
        result[:, :end, start:end] = block
    return result
