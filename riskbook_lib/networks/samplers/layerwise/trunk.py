"""The layers below a network's dense head, and the first dense layer's inputs."""

from functools import partial

import torch
from torch import Tensor, nn

from riskbook_lib.networks.model.examples import Inputs
from riskbook_lib.networks.model.forward import outputs_of_chains
from riskbook_lib.networks.model.prior import Layout
from riskbook_lib.networks.model.scoring import Scorer


class Trunk:
    """Makes the features Φ for which the first dense layer puts out weights @ Φᵀ.

    Those weights are whitened and of shape (chains, units, d), with any bias as their
    last column. Φ therefore carries the prior's scales.
    """

    def __init__(self, scorer: Scorer) -> None:
        assert isinstance(scorer.model, nn.Sequential)
        first = scorer.head.start
        self._scorer, self._layers = scorer, scorer.model[:first]
        self.layout = Layout(self._layers, scorer.scales, False, scorer.layout.centre)
        self._units, self._inputs = scorer.layout.shapes[f"{first}.weight"]
        self._weight_scale = scorer.scales[f"{first}.weight"]
        self._bias_scale = scorer.scales.get(f"{first}.bias", 0.0)
        self._width = self._inputs + bool(self._bias_scale)
        self.halved = False  # whether its products are in half precision

    def features(self, trunk: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Φ, as (chains, n, d), from the trunk's whitened weights."""
        scorer, start = self._scorer, 0
        examples = scorer.examples.rows(rows)
        parameters = self.layout.split(self.layout.weights(trunk))
        features = trunk.new_empty(len(trunk), len(examples.y), self._width)
        features[:, :, self._inputs :] = self._bias_scale
        for chunk in examples.chunks(scorer.chunk_for(len(trunk))):
            values = self._outputs(parameters, chunk.x)
            place = features.narrow(1, start, len(chunk.y))[:, :, : self._inputs]
            place.copy_(values).mul_(self._weight_scale)
            start += len(chunk.y)
        return features

    def _outputs(self, parameters: dict[str, Tensor], x: Inputs) -> Tensor:
        exact = partial(self._scorer.outputs, self._layers, parameters, x)
        if not self.halved:
            return exact()
        device = self._scorer.device.type
        with torch.autocast(device, torch.float16, cache_enabled=False):
            # In turn, as autocast does not reach a convolution through vmap.
            values = outputs_of_chains(self._layers, parameters, x, together=False)
        finite = values.isfinite().all(2, keepdim=True)
        # An overflow must not forbid the weights.
        return values if finite.all() else values.where(finite, exact())

    def split(self, position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Copies of the weights below, in and above the first dense layer."""
        start = self.layout.dim
        middle = start + self._units * self._inputs
        end = start + self._units * self._width
        weight = position[:, start:middle].reshape(len(position), self._units, -1)
        bias = position[:, middle:end].reshape(
            *weight.shape[:2], self._width - self._inputs
        )
        first = torch.cat([weight, bias], 2)
        return position[:, :start].clone(), first, position[:, end:].clone()

    def join(self, trunk: Tensor, first: Tensor, upper: Tensor) -> Tensor:
        weight, bias, _ = first.tensor_split([self._inputs, self._width], 2)
        return torch.cat([trunk, weight.flatten(1), bias.flatten(1), upper], 1)
