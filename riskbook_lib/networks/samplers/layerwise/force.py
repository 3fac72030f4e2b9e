"""The surrogate's gradient in the head's weights, in full or in half precision."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from riskbook_lib.networks.samplers.layerwise.head import Head
from riskbook_lib.networks.samplers.layerwise.outputs import Outputs, Targets
from riskbook_lib.networks.samplers.layerwise.preactivations import Preactivations
from riskbook_lib.sampling.likelihood import Likelihood

_PART = 400  # examples; a product that sums over many more leaves most of a card idle
_TILE = 8  # tensor cores want lengths that are multiples of it


class Force(NamedTuple):
    """It holds all that changes in a run as tensors and floats, so a graph can be kept.

    Given two ends, the features fade from the first into the second.
    """

    head: Head
    targets: Targets
    likelihood: type[Likelihood]
    beta: Any
    temperature: Any
    spread: Tensor
    ends: tuple[Preactivations, ...] = ()  # from `Integrator.steering`

    def __call__(self, progress: Any, blocks: list[Tensor]) -> list[Tensor]:
        (coordinates, upper), now = blocks, self.ends[0]
        if self.ends[1:]:
            now = now.towards(self.ends[1], progress)
        if now.offset.dtype == upper.dtype:
            return self.head.gradients(now, coordinates, upper, self._in_scores)
        return self._by_parts(now, coordinates, upper)

    def _in_scores(self, scores: Tensor) -> Tensor:
        outputs = Outputs(scores, self.spread, self.targets, self.temperature)
        return self.likelihood(self.beta).gradient(outputs)

    def _by_parts(
        self, now: Preactivations, coordinates: Tensor, upper: Tensor
    ) -> list[Tensor]:
        """Each part of the examples passes for a chain. Only the loss is in float32."""
        chains, count = len(upper), len(self.targets.y)
        parts, sizes = len(now.offset) // chains, []

        def in_scores(scores: Tensor) -> Tensor:
            whole = scores.unflatten(0, (chains, parts)).transpose(1, 2).flatten(2)
            gradient = self._in_scores(whole[:, :, :count].float())
            # Half precision has a short range.
            sizes.append(gradient.abs().amax((1, 2)).clamp(min=1e-30))
            return _split(gradient / sizes[0][:, None, None])

        copies = (x.repeat_interleave(parts, 0) for x in (coordinates.half(), upper))
        each = self.head.gradients(now, next(copies), next(copies), in_scores)
        totals = (part.unflatten(0, (chains, parts)).float().sum(1) for part in each)
        return [x * sizes[0].view(-1, *[1] * (x.ndim - 1)) for x in totals]


def in_parts(values: Preactivations) -> Preactivations:
    return Preactivations(_split(values.offset), _split(values.features))


def _split(values: Tensor) -> Tensor:
    """From (chains, rows, n), half precision as (chains × parts, rows, length)."""
    count = values.shape[2]
    parts = math.ceil(count / _PART)
    length = _TILE * math.ceil(count / parts / _TILE)
    padded = pad(values.to(torch.float16), (0, parts * length - count))
    return padded.unflatten(2, (parts, length)).transpose(1, 2).flatten(0, 1)
