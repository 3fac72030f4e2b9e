"""Ordinary training at a few sizes, to set beside the prediction."""

import math
import time
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch

from riskbook_lib.networks.landscape import NetworkLandscape
from riskbook_lib.networks.model.examples import Examples
from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.networks.samplers.training import BATCH, descend
from riskbook_lib.publishing import mean_with_error
from riskbook_lib.sampling.devices import full_precision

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
    scorer = landscape.target.scorer
    generator = torch.Generator(landscape.device).manual_seed(seed)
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


@torch.no_grad()
def _trial(scorer: Scorer, m: int, generator: torch.Generator) -> tuple[float, float]:
    """The risks of one trained network, on its own examples and on all the others."""
    order = torch.randperm(
        len(scorer.examples.y), generator=generator, device=generator.device
    )
    own, rest = map(scorer.examples.rows, order.tensor_split([m]))
    steps = max(_LEAST_STEPS, _LEAST_PASSES * math.ceil(m / BATCH))
    if (position := descend(scorer, own, 1, steps, generator)) is None:
        raise RuntimeError("its loss has no gradient")

    def risk(*sets: Examples) -> float:
        means = [float(scorer.mean_loss(position, each, scorer.loss)) for each in sets]
        return fmean(means, [len(each.y) for each in sets])

    return risk(own), risk(rest, scorer.holdout) if scorer.holdout else risk(rest)
