"""Carries the head from one trunk's features to another's."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from riskbook_lib.networks.samplers.layerwise.course import Course, Point
from riskbook_lib.sampling.devices import uniform_like

_STRIDE = 2  # steps, after which the surrogate's error is nearly fresh


def cross(
    course: Course,
    start: Point,
    angles: Sequence[Tensor],
    steps: int,
    window: int,
    log_weight: Callable[[Point, int], Tensor],
    generator: torch.Generator,
) -> tuple[Point, Tensor]:
    """A point under the second trunk, and the log ratio for its Metropolis test.

    The test compares the total weights of a window of points at each end, which
    averages out the surrogate's error (Neal, 1994). `log_weight` takes a point and the
    number of its end.
    """

    def walk(point: Point, strides: int, end: int) -> list[Point]:
        points = [point]
        for _ in range(strides):
            points.append(course.follow(points[-1], angles, _STRIDE, end, end))
        return points

    def log_weights(points: list[Point], end: int) -> Tensor:
        each = torch.stack([log_weight(point, end) for point in points])
        return each.where(~each.isnan(), -math.inf)

    # The move is reversible only if the start has a random place in its window.
    behind = int(window * uniform_like(start.work[0], generator)) if window > 1 else 0
    earlier = walk(start.reversed(), behind, 0)[1:]
    later = walk(start, window - 1 - behind, 0)
    arrivals = walk(course.follow(later[-1], angles, steps, 0, 1), window - 1, 1)
    old, new = log_weights(earlier + later, 0), log_weights(arrivals, 1)
    # Gumbel noise picks each arrival in proportion to its weight.
    picks = (new - uniform_like(new, generator).log_().neg_().log_()).argmax(0)
    chains = torch.arange(len(picks), device=picks.device)
    parts = zip(*arrivals, strict=True)
    picked = Point._make(torch.stack(part)[picks, chains] for part in parts)
    return picked, new.logsumexp(0) - old.logsumexp(0)
