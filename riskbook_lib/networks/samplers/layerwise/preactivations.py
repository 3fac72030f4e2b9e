"""The first dense layer's pre-activations, as a function of its coordinates."""

from typing import NamedTuple

import torch
from torch import Tensor

from riskbook_lib.networks.model.products import dots
from riskbook_lib.sampling.devices import has_fast_bfloat16

_PRECISE = 64  # directions that bfloat16 would blur too much


class Preactivations(NamedTuple):
    """offset + coordinates @ features, for the directions that are moving."""

    offset: Tensor  # (chains, units, n)
    features: Tensor  # (chains, k, n), projected on those directions
    rough: Tensor | None = None  # more of them, in bfloat16; only to steer by

    def at(self, coordinates: Tensor) -> Tensor:
        if self.rough is None:
            return dots(coordinates, self.features.mT).add_(self.offset)
        first, others = coordinates.tensor_split([self.features.shape[1]], 2)
        rough = others.bfloat16() @ self.rough
        return torch.baddbmm(self.offset, first, self.features).add_(rough)

    def pull_back(self, gradient: Tensor) -> Tensor:
        """A gradient in the pre-activations, as one in the coordinates."""
        first = dots(gradient, self.features)
        if self.rough is None:
            return first
        return torch.cat([first, gradient.bfloat16() @ self.rough.mT], 2)

    def holding(self, coordinates: Tensor, span: slice) -> "Preactivations":
        """With the directions outside `span` held at these coordinates."""
        start, stop, _ = span.indices(self.features.shape[1])
        offset = self.offset
        for held in (slice(start), slice(stop, None)):
            if (features := self.features[:, held]).numel():
                offset = Preactivations(offset, features).at(coordinates[:, :, held])
        return Preactivations(offset, self.features[:, span])

    def in_bfloat16(self) -> "Preactivations":
        """The weak directions, where that is faster. For kicks, never for a test."""
        if self.features.shape[1] <= _PRECISE or not has_fast_bfloat16(self.features):
            return self
        first, others = self.features.tensor_split([_PRECISE], 1)
        return Preactivations(self.offset, first, others.bfloat16())

    def towards(self, other: "Preactivations", share: float) -> "Preactivations":
        return Preactivations._make(
            start if start is None or end is None else start.lerp(end, share)
            for start, end in zip(self, other, strict=True)
        )
