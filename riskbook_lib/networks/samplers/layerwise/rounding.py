"""Whether a trunk in half precision, a slightly different network, may stand in."""

import math

from torch import Tensor

_WELL_INSIDE = 0.25  # of an error bar, which so large a bias widens by 3%


def rounding_fault(
    shifts: Tensor, means: Tensor, beta: float, chains: int
) -> str | None:
    """Why not, from one stage of a run that has so many `chains` in all.

    `shifts` is what rounding does to each chain's risk now, and `means` each chain's
    mean risk over the stage.
    """
    if len(means) < 2:
        return "one chain has no error bar to judge its rounding by"
    error = float(means.std()) / math.sqrt(2 * chains)  # cooling and heating
    chance = 2 * float(shifts.std()) / math.sqrt(len(shifts))
    systematic = max(abs(float(shifts.mean())) - chance, 0)
    # Chains seek the weights that rounding favours, so mere noise also biases the risk.
    bias = systematic + beta * float(shifts.square().mean())
    if bias <= _WELL_INSIDE * error:
        return None
    return (
        f"at β = {beta:.4g} its rounding moved the mean risk by {bias:.2g}, against a "
        f"standard error of {error:.2g}"
    )
