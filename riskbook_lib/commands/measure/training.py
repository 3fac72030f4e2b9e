"""Ordinary training at a few sizes, to set beside the prediction."""

import copy
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from riskbook_lib.networks.landscape import NetworkLandscape
from riskbook_lib.networks.model.scoring import Examples, Scorer
from riskbook_lib.publishing import mean_with_error
from riskbook_lib.sampling.devices import full_precision

_RATE = 0.05  # in prior standard deviations, so that it suits layers of any width
_BATCH = 32
_LEAST_STEPS, _LEAST_PASSES = 200, 20


class Trained(NamedTuple):
    """Means over several training sets of m examples."""

    m: int
    sets: int
    risk: float  # on the examples not trained on
    stderr: float
    training_risk: float


def train_at(
    landscape: NetworkLandscape,
    sizes: Sequence[int],
    sets: int,
    seed: int,
    deadline: float,
) -> list[Trained]:
    """Leaves out any size that has fewer than two results by the `deadline`."""
    scorer, generator = landscape.target.scorer, torch.Generator().manual_seed(seed)
    risks: dict[int, list[tuple[float, float]]] = {m: [] for m in sizes}
    with full_precision(landscape.device):
        for m in [*sizes] * sets:
            if time.monotonic() < deadline:
                risks[m].append(_trial(scorer, m, generator))
    results = []
    for m, pairs in risks.items():
        if len(pairs) > 1:
            (training, unseen), (_, error) = mean_with_error(pairs, axis=0)
            results.append(Trained(m, len(pairs), unseen, error, training))
    return results


def _trial(scorer: Scorer, m: int, generator: torch.Generator) -> tuple[float, float]:
    """The risks of one trained network, on its own examples and on all the others."""
    x, y = scorer.examples
    order = torch.randperm(len(y), generator=generator).to(y.device)
    own, rest = (Examples(x[rows], y[rows]) for rows in order.tensor_split([m]))
    position = _adam(scorer, own, generator)

    def total(examples: Examples) -> float:
        return float(scorer.mean_loss(position, examples, scorer.loss)) * len(
            examples.y
        )

    unseen = [rest] if scorer.holdout is None else [rest, scorer.holdout]
    return total(own) / m, sum(map(total, unseen)) / sum(len(s.y) for s in unseen)


@torch.enable_grad()
def _adam(scorer: Scorer, examples: Examples, generator: torch.Generator) -> Tensor:
    """From a draw of the prior. Returns the whitened position that it reaches."""
    x, y = examples
    loss = scorer.loss.smooth
    layout, model = scorer.layout, copy.deepcopy(scorer.model).requires_grad_(False)
    start = torch.randn(layout.dim, generator=generator).to(layout.centre)
    weights = {}
    for name, values in layout.split(layout.weights(start)).items():
        weights[name] = model.get_parameter(name).copy_(values).requires_grad_()
    adam = torch.optim.Adam([{"params": each} for each in weights.values()])
    steps = max(_LEAST_STEPS, _LEAST_PASSES * math.ceil(len(y) / _BATCH))
    for step in range(steps):
        for name, group in zip(weights, adam.param_groups, strict=True):
            group["lr"] = _RATE * scorer.scales[name] * min(1, 2 - 2 * step / steps)
        batch = torch.randperm(len(y), generator=generator)[:_BATCH].to(y.device)
        adam.zero_grad()
        loss(model(x[batch]), y[batch]).mean().backward()
        adam.step()
    end = torch.cat([each.detach().flatten() for each in weights.values()])
    return layout.position(end[None])
