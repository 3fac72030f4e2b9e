"""A model, its data and its loss, as a risk of whitened positions."""

import copy
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from riskbook_lib.networks.model.forward import (
    activations_per_example,
    chunk_size,
    outputs_of_chains,
)
from riskbook_lib.networks.model.losses import Loss
from riskbook_lib.networks.model.prior import Layout
from riskbook_lib.sampling.devices import allow_rnn_gradients

_SMALL = 2**16  # numbers that one chain touches in a pass
_FILLS_GPU = 2**25  # activations, from which one chain at a time is faster than a batch


class Examples(NamedTuple):
    x: Tensor
    y: Tensor


def total_loss(loss: Loss, outputs: Tensor, y: Tensor) -> Tensor:
    """Each chain's sum over the examples, from outputs (chains, examples, ...)."""
    targets = y.expand(len(outputs), *y.shape).flatten(0, 1)
    return loss(outputs.flatten(0, 1), targets).reshape(outputs.shape[:2]).sum(1)


class Scorer:
    """Scores batches of chains with the whole forward pass.

    `no_head` says why no dense head was found in the model, if one was looked for.
    """

    def __init__(
        self,
        model: nn.Module,
        scales: Mapping[str, float],
        local: bool,
        loss: Loss,
        examples: Examples,
        holdout: Examples | None,
        no_head: str = "",
    ) -> None:
        self.model, self.scales, self.local, self.loss = model, scales, local, loss
        self.examples, self.holdout, x = examples, holdout, examples.x
        self.no_head = no_head
        allow_rnn_gradients(model)
        self.layout = Layout(model, scales, local, next(model.parameters()))
        self.output_shape = model(torch.cat([x[:1], x[:1]])).shape[1:]
        self.activations = activations_per_example(model, x)
        self.chunk = chunk_size(self.activations, x.device)
        self.work = self.activations * len(x) + self.layout.dim
        self.light = self.work <= _SMALL
        # Whether all chains can go through the model in one batch.
        self.together = (self.light or not x.is_cpu) and self._can_vectorise()
        self.small = self.together and self.light
        self.on_gpu = self.together and not x.is_cpu

    @torch.no_grad()
    def to(self, device: torch.device) -> "Scorer":
        """Built anew, as the size of its chunks depends on the device and threads."""

        def move(examples: Examples) -> Examples:
            return Examples(examples.x.to(device), examples.y.to(device))

        model = copy.deepcopy(self.model).to(device)
        sets = move(self.examples), None if self.holdout is None else move(self.holdout)
        return Scorer(model, self.scales, self.local, self.loss, *sets, self.no_head)

    def chunk_for(self, chains: int) -> int:
        """Examples to score at once. On a GPU the chains share the room."""
        return max(1, self.chunk // chains) if self.on_gpu else self.chunk

    def outputs(
        self, layers: nn.Module, parameters: dict[str, Tensor], x: Tensor
    ) -> Tensor:
        """Each chain's, from the model or its first layers."""
        together = self.together and self.activations * len(x) < _FILLS_GPU
        return outputs_of_chains(layers, parameters, x, together)

    def risk(self, position: Tensor) -> Tensor:
        return self.mean_loss(position, self.examples, self.loss)

    def holdout_risk(self, position: Tensor) -> Tensor:
        assert self.holdout is not None
        return self.mean_loss(position, self.holdout, self.loss)

    def mean_loss(self, position: Tensor, examples: Examples, loss: Loss) -> Tensor:
        def total(weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
            outputs = self.outputs(self.model, self.layout.split(weights), x)
            return total_loss(loss, outputs, y).to(position.dtype)

        weights, size = self.layout.weights(position), self.chunk_for(len(position))
        if len(examples.y) <= size:
            return total(weights, *examples) / len(examples.y)
        # Recomputing each chunk for its gradient keeps memory to one chunk's worth.
        totals = [
            checkpoint(
                total, weights, x, y, use_reentrant=False, preserve_rng_state=False
            )
            if weights.requires_grad
            else total(weights, x, y)
            for x, y in zip(*(part.split(size) for part in examples), strict=True)
        ]
        return torch.stack(totals).sum(0) / len(examples.y)

    def _can_vectorise(self) -> bool:
        parameters = self.layout.split(self.layout.centre.repeat(2, 1))
        try:
            with warnings.catch_warnings(action="error"):
                outputs_of_chains(self.model, parameters, self.examples.x[:8], True)
        # vmap refuses code that branches on values, and warns where it has to loop.
        except (RuntimeError, UserWarning):
            return False
        return True
