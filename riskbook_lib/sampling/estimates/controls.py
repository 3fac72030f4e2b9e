"""Control variates: functions of a sample whose mean is known to be zero.

Integration by parts gives E[g·∇U - div g] = 0 under exp(-U), for any field g. Where the
samples' mean of it strays from zero, their risks have strayed too, and in a known way.
"""

import numpy as np
import torch
from torch import Tensor

from riskbook_lib.sampling.moves.kernels import State
from riskbook_lib.sampling.run.stages import Stage

_LEAST_WEIGHT = 0.05  # a linear correction could turn negative


def evaluate(state: State, beta: float, earlier: Tensor, groups: int) -> Tensor:
    """(chains, 2), for g = x - centre and g = centre.

    In a quadratic well about the centre, the first is twice the energy less its mean.
    A chain's centre is the mean `earlier` position of the other groups: its own would
    be correlated with it, and so bias the controls.
    """
    assert state.gradient is not None
    dim = earlier.shape[1]
    means = earlier.reshape(groups, -1, dim).mean(1)
    centres = (means.sum(0) - means) / (groups - 1)
    force = state.position.add(state.gradient, alpha=beta)
    along = (force.reshape(groups, -1, dim) @ centres[:, :, None]).flatten()
    virial = torch.linalg.vecdot(force, state.position) - along - dim
    return torch.stack([virial, along], dim=1)


def balancing_weights(controls: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """For each selection of chains, the weights nearest 1 that zero its mean controls.

    `kept` is (selections, chains), of ones and zeros. The weights are (selections,
    records × chains), with a mean of 1 over the kept samples and 0 for the others.
    """
    values = np.array(controls.reshape(-1, 2).T, float, order="C")
    values /= np.maximum(np.abs(values).max(1, keepdims=True), np.finfo(float).tiny)
    kept = np.tile(kept, len(controls))
    sizes = kept.sum(1, keepdims=True)
    means = kept @ values.T / sizes
    squares = kept @ (values[:, None] * values).reshape(4, -1).T / sizes
    covariances = squares.reshape(-1, 2, 2) - means[:, None] * means[:, :, None]
    inverses = np.linalg.pinv(covariances, 1e-8, hermitian=True)
    slopes = (inverses @ means[:, :, None])[:, :, 0]
    weights = 1 + (slopes * means).sum(1, keepdims=True) - slopes @ values
    weights = kept * np.maximum(weights, _LEAST_WEIGHT)
    return np.asarray(weights * (sizes / weights.sum(1, keepdims=True)))


def drift(stages: list[Stage]) -> float:
    """How many standard errors the mean of a control lies from zero, at most."""
    groups = np.concatenate([stage.groups for stage in stages])
    by_chain = np.vstack([s.controls.mean(0) for s in stages if s.controls is not None])
    means = np.array([by_chain[groups == g].mean(0) for g in np.unique(groups)])
    errors = means.std(0, ddof=1) / np.sqrt(len(means))
    return float((np.abs(means.mean(0)) / np.where(errors > 0, errors, np.inf)).max())
