"""Descent from the prior: the heating run's start, and `measure`'s networks."""

import math

import torch
from torch import Tensor

from riskbook_lib.networks.model.examples import Examples
from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.sampling.devices import normal_like

_LENGTHS = 50, 200, 800  # in steps, each tried if the last was too short
_LEAST_GAIN = 0.1  # share of the risk that makes a still longer descent worth trying
BATCH = 32
_LONGEST_STEP = 0.5  # in prior standard deviations


def train(scorer: Scorer, risks: Tensor, generator: torch.Generator) -> Tensor | None:
    """Whitened positions of half these risks, or as low as descent can get.

    None if the loss has no gradient. A start that only just beats the cooled chains
    can have as poor a trunk as theirs, and then both runs lag on the same side.
    """
    cooled, shorter = float(risks.mean()), math.inf
    # A small model mixes well, and the longer descents would cost more than its run.
    for steps in _LENGTHS[:1] if scorer.small else _LENGTHS:
        position = descend(scorer, scorer.examples, len(risks), steps, generator)
        if position is None:
            break
        risk = float(scorer.risk(position).mean())
        if risk <= cooled - abs(cooled) / 2 or shorter - risk < _LEAST_GAIN * abs(risk):
            break
        shorter = risk
    return position


def descend(
    scorer: Scorer,
    examples: Examples,
    chains: int,
    steps: int,
    generator: torch.Generator,
) -> Tensor | None:
    """Whitened positions, from draws of the prior; None if there is no gradient.

    Steps of a fixed short length need no learning rate, and end near the prior's
    typical set. Adam would end far outside it, a long walk back for the chains.
    """
    loss, y = scorer.loss.smooth, examples.y
    position = normal_like(scorer.layout.centre.expand(chains, -1), generator)
    velocity = torch.zeros_like(position)
    for step in range(steps):
        batch = torch.randperm(len(y), generator=generator, device=y.device)[:BATCH]
        _, gradient = scorer.loss_and_gradient(position, examples.rows(batch), loss)
        if gradient is None:
            return None
        direction = torch.nn.functional.normalize(gradient)
        velocity = 0.7 * velocity + direction
        length = _LONGEST_STEP * (1 + math.cos(math.pi * step / steps)) / 2
        position = position - length * velocity
    return position
