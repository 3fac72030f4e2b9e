"""A network and its scoring data, as a landscape."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from riskbook_lib.networks.model.examples import digest
from riskbook_lib.networks.model.inputs import read_sets
from riskbook_lib.networks.model.losses import LossFunction, resolve_loss
from riskbook_lib.networks.model.preparing import prepare
from riskbook_lib.networks.model.prior import Prior
from riskbook_lib.networks.model.randomness import private_randomness
from riskbook_lib.networks.target import NetworkTarget
from riskbook_lib.sampling.target import BaseLandscape


class NetworkLandscape(BaseLandscape):
    """A model's mean loss on some examples, as a function of its weights.

    Args:
        model: an nn.Module that maps a batch of inputs to a score for each class, as a
            tensor, as `.logits` or under the key "logits". A single output is a logit
            for class 1, or its probability if it comes from a sigmoid. Outputs that
            sum to 1 are probabilities. A copy is evaluated in eval mode; yours is
            never modified.
        x, y: the scoring examples and their targets, as tensors or arrays, used as
            given. x may be a tuple or dict of them. Leave y out if x is a dict with
            "labels", or a Dataset or DataLoader of such dicts or of (input, target)
            pairs. It is read once, which fixes any random transforms.
        holdout: other examples, as (x, y) or in a form that needs no y. They are scored
            but do not steer the chains.
        loss: "zero-one", "cross-entropy", "squared-error", or a function (outputs, y)
            that returns one loss for each example. Cross-entropy also takes scores of
            shape (examples, positions, classes), and ignores the label -100. If the
            model computes a loss of its own, the cross-entropy must equal it.
        prior: a `Prior`, which describes the default.
        device: "cpu", "cuda", "mps" or "auto".

    Attributes:
        dim: the number of sampled weights. Draws list them in the model's own order.
        scales: each parameter's prior standard deviation; zero where it stays fixed.

    Raises:
        ValueError, TypeError: naming the cause, if the model, data and loss do not suit
            each other, are not deterministic, or are too large for memory.
    """

    target: NetworkTarget

    @torch.inference_mode(False)
    @torch.no_grad()
    @private_randomness()
    def __init__(
        self,
        model: nn.Module,
        x: Any,
        y: Any = None,
        *,
        holdout: Any = None,
        loss: str | LossFunction = "zero-one",
        prior: Prior | None = None,
        device: str | torch.device = "auto",
    ) -> None:
        prior = Prior() if prior is None else prior
        if not isinstance(prior, Prior):
            raise TypeError(f"prior must be a Prior or None, not {prior!r}.")
        function, sets = resolve_loss(loss), read_sets(x, y, holdout)
        original, scorer = prepare(model, sets, function, prior, device)
        self.original, self.scales = original.model, original.scales
        self.target = NetworkTarget(scorer, self.scales, digest(sets.values()), device)

    def __getstate__(self) -> dict[str, Any]:
        # The user's model may live on a GPU, which a worker may lack.
        return vars(self) | {"original": copy.deepcopy(self.original).cpu()}

    @torch.no_grad()
    def to_model(self, weights: Tensor) -> nn.Module:
        """A copy of the model, in eval mode, that holds one row of `sample`'s draws."""
        model = copy.deepcopy(self.original)
        pieces = self.target.scorer.layout.split(
            self.target.checked_weights(weights)
        ).values()
        for parameter, values in zip(self.target.sampled(model), pieces, strict=True):
            parameter.copy_(values)
        return model

    def named(self, weights: Tensor) -> dict[str, Tensor]:
        """Weights (..., dim), as {the name of a sampled parameter: (..., *shape)}."""
        weights = torch.as_tensor(weights)
        if weights.shape[-1:] != (self.dim,):
            raise ValueError(
                f"The last axis must hold this model's {self.dim:,} sampled weights, "
                f"but the shape is {tuple(weights.shape)}."
            )
        names = [name for name, scale in self.scales.items() if scale]
        pieces = self.target.scorer.layout.split(weights).values()
        return dict(zip(names, pieces, strict=True))
