"""Check that a model or a loss is a function of one example and the weights alone."""

from collections.abc import Callable

import torch
from torch import Tensor

from riskbook_lib.networks.model.examples import TRIAL
from riskbook_lib.networks.model.randomness import global_state

_MASKED = -1e4  # a score at or below this only rules a class out
_NOT_FINITE = {
    "model": "Look for a parameter that must stay positive, and fix it with "
    "Prior(scale={name: 0}).",
    "loss": "Look for a label whose score is masked to -inf, or for the log or the "
    "root of a negative output.",
}


def require_pure(name: str, run: Callable[[Tensor], Tensor], x: Tensor) -> None:
    """Check that `run(rows)` is fixed, and treats each of x's rows on its own."""
    rows = torch.arange(TRIAL, device=x.device) % len(x)
    before = global_state(x.device)
    first, again = run(rows), run(rows)
    if not (first < torch.inf if name == "model" else first.isfinite()).all():
        raise ValueError(
            f"The {name} gives NaN or infinity for weights that the prior allows. "
            + _NOT_FINITE[name]
        )
    if global_state(x.device) != before or not alike(first, again, 1e-6):
        raise ValueError(
            f"The {name} is not deterministic, even in eval mode. It must depend on "
            "the weights alone: pass training=self.training to any dropout function, "
            "and switch off other noise."
        )
    some = rows[1 : TRIAL // 2].flip(0)
    if not alike(first[1 : TRIAL // 2].flip(0), run(some)):
        raise ValueError(
            f"The {name}'s answer for one example depends on the others in its batch. "
            "Look for an attention or recurrent layer without batch_first=True, a "
            "BatchNorm with track_running_stats=False, or a softmax over axis 0."
        )


def alike(first: Tensor, second: Tensor, slack: float = 1e-3) -> bool:
    """Whether two results differ by no more than rounding could explain."""
    if first.shape != second.shape:
        return False
    first, second = (each.float().nan_to_num() for each in (first, second))
    size = first.abs().maximum(first.where(first > _MASKED, 0).abs().max())
    return bool(((first - second).abs() <= slack * size).all())
