"""The dense layers at the top of a network, and gradients through them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from riskbook_lib.networks.model import dense
from riskbook_lib.networks.model.prior import Layout
from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.networks.samplers.layerwise.preactivations import Preactivations


class Head:
    """Everything above the first dense layer's pre-activations, batched over chains."""

    def __init__(self, scorer: Scorer) -> None:
        assert isinstance(scorer.model, nn.Sequential)
        span, like = scorer.head, scorer.layout.centre
        layers = [(index, scorer.model[index]) for index in span[1:]]
        second = next((i for i, (_, x) in enumerate(layers) if type(x) is nn.Linear), 0)
        self._activations, self._upper_layers = layers[:second], layers[second:]
        self.layout = Layout(scorer.model[span.start + 1 :], scorer.scales, False, like)
        self._one_logit = scorer.one_logit
        self.outputs = scorer.head_shapes[-1][0] + self._one_logit

    def scores(self, values: Tensor, upper: Tensor) -> Tensor:
        """From pre-activations, which it may overwrite."""
        layers = self._activations + self._upper_layers
        return self._scores(
            dense.forward(layers, values, self._parameters(upper, values.dtype))[-1]
        )

    def prepared(self, values: Preactivations) -> Preactivations:
        """Ready for `gradients`. If no coordinates move, they are activated once."""
        if values.features.numel():
            return values
        hidden = dense.forward(self._activations, values.offset.clone(), {})[-1]
        return values._replace(offset=hidden)

    def gradients(
        self,
        values: Preactivations,
        coordinates: Tensor,
        upper: Tensor,
        gradient_in_scores: Callable[[Tensor], Tensor],
    ) -> list[Tensor]:
        """In `coordinates` and `upper`. The products have the precision of `values`."""
        moving = bool(coordinates.numel())
        parameters = self._parameters(upper, values.offset.dtype)
        layers = self._activations * moving + self._upper_layers
        inputs = values.at(coordinates) if moving else values.offset
        signals = dense.forward(layers, inputs, parameters)
        last = gradient_in_scores(self._scores(signals[-1]))[:, int(self._one_logit) :]
        below, pieces = dense.backward(layers, signals, parameters, last, moving)
        above = torch.cat([upper[:, :0], *pieces], 1).mul_(self.layout.scale)
        return [values.pull_back(below) if moving else coordinates.clone(), above]

    def _parameters(self, upper: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
        return self.layout.split((upper * self.layout.scale).to(dtype))

    def _scores(self, values: Tensor) -> Tensor:
        return nn.functional.pad(values, (0, 0, 1, 0)) if self._one_logit else values
