"""A network and its scoring data, as a landscape."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from riskbook_lib.networks.model.door import fit_door
from riskbook_lib.networks.model.inputs import read_examples
from riskbook_lib.networks.model.losses import (
    Loss,
    cross_entropy,
    resolve_loss,
    zero_one,
)
from riskbook_lib.networks.model.preparing import admit, prepare
from riskbook_lib.networks.model.prior import Prior, resolve_scales
from riskbook_lib.networks.model.randomness import private_randomness
from riskbook_lib.networks.samplers.choice import choose_plan, obstacle
from riskbook_lib.networks.samplers.kronecker import KroneckerChains
from riskbook_lib.networks.samplers.layerwise.chains import LayerwiseChains
from riskbook_lib.networks.samplers.minibatch import MinibatchChains
from riskbook_lib.networks.samplers.training import train
from riskbook_lib.sampling.devices import full_precision, resolve_device
from riskbook_lib.sampling.moves.chains import Chains
from riskbook_lib.sampling.moves.kernel_chains import KernelChains
from riskbook_lib.sampling.run.plan import Plan, Settings
from riskbook_lib.sampling.target import Target


class NetworkLandscape(Target):
    """A model's mean loss on some examples, as a function of its weights.

    Args:
        model: an nn.Module that maps a batch of inputs to a score for each class, as a
            tensor, as `.logits` or under the key "logits". A single output is a logit
            for class 1, or its probability if it comes from a sigmoid. A copy is
            evaluated in eval mode; yours is never modified.
        x, y: the scoring examples and their targets, as tensors or arrays, used as
            given. x may be a tuple or dict of them. Leave y out if x is a dict with
            "labels", or a Dataset or DataLoader of such dicts or of (input, target)
            pairs. It is read once, which fixes any random transforms.
        holdout: other examples, as (x, y) or in a form that needs no y. They are scored
            but do not steer the chains.
        loss: "zero-one", "cross-entropy", "squared-error", or a function (outputs, y)
            that returns one loss for each example. Cross-entropy also takes scores of
            shape (examples, positions, classes), and ignores the label -100.
        prior: a `Prior`, which describes the default.
        device: "cpu", "cuda", "mps" or "auto".

    Attributes:
        dim: the number of sampled weights. Draws list them in the model's own order.
        scales: each parameter's prior standard deviation; zero where it stays fixed.

    Raises:
        ValueError, TypeError: naming the cause, if the model, data and loss do not suit
            each other, are not deterministic, or are too large for memory.
    """

    _KERNELS = (*Target._KERNELS, "minibatch")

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
        loss: str | Loss = "zero-one",
        prior: Prior | None = None,
        device: str | torch.device = "auto",
    ) -> None:
        prior = Prior() if prior is None else prior
        if not isinstance(prior, Prior):
            raise TypeError(f"prior must be a Prior or None, not {prior!r}.")
        function = resolve_loss(loss)
        sets = {"": read_examples(x, y)}
        if isinstance(holdout, Dataset | DataLoader | Mapping):
            holdout = holdout, None
        if holdout is not None:
            if not isinstance(holdout, tuple | list) or len(holdout) != 2:
                raise ValueError(
                    'holdout must be a pair (x, y), a dict with "labels", a Dataset '
                    "or a DataLoader."
                )
            sets["held-out "] = read_examples(holdout[0], holdout[1], "held-out ")
        self._original, sets = admit(model, sets, prior, function)
        self.scales = resolve_scales(self._original, prior)
        self.dtype = next(self._original.parameters()).dtype
        self._asked_device, self.device = device, resolve_device(device, self.dtype)
        with full_precision(self.device):
            self._scorer = prepare(
                self._original, self.scales, prior.local, function, sets, self.device
            )
        self._loss_name = loss if isinstance(loss, str) else "custom"
        self.dim, self._has_holdout = self._scorer.layout.dim, holdout is not None
        # A local prior asks about one basin, which training could leave.
        self._trains = not prior.local

    def __getstate__(self) -> dict[str, Any]:
        # The user's model may live on a GPU, which a worker may lack.
        original = copy.deepcopy(self._original).cpu()
        return super().__getstate__() | {"_original": original}

    def _tensors_on(self, device: torch.device) -> dict[str, Any]:
        return {"_scorer": self._scorer.to(device)}

    @torch.no_grad()
    def to_model(self, weights: Tensor) -> nn.Module:
        """A copy of the model, in eval mode, that holds one row of `sample`'s draws."""
        model = copy.deepcopy(self._original)
        fit_door(model, None, False)
        pieces = self._scorer.layout.split(self._one_point(weights)).values()
        for parameter, values in zip(self._sampled(model), pieces, strict=True):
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
        pieces = self._scorer.layout.split(weights).values()
        return dict(zip(names, pieces, strict=True))

    def _sampled(self, model: nn.Module) -> list[nn.Parameter]:
        return [p for name, p in model.named_parameters() if self.scales.get(name)]

    def _one_point(self, weights: Any) -> Tensor:
        like = self._scorer.layout.centre
        weights = torch.as_tensor(weights, dtype=like.dtype, device=like.device)
        if weights.shape != (self.dim,) or not weights.isfinite().all():
            raise ValueError(
                f"Expected this model's {self.dim:,} sampled weights, all finite, but "
                f"got shape {tuple(weights.shape)}."
            )
        return weights.detach()

    def _describe(self) -> dict[str, Any]:
        scorer = self._scorer
        count = len(scorer.examples.y)
        return {
            "dim": self.dim,
            "prior": {"scales": self.scales, "local": scorer.local},
            "loss": self._loss_name,
            "examples": count,
            "held_out": 0 if scorer.holdout is None else len(scorer.holdout.y),
            "resolution": 1 / count if scorer.loss is zero_one else None,
        }

    @torch.no_grad()
    def _probe(self) -> list[float]:
        scorer = self._scorer
        points = torch.randn(2, self.dim, generator=torch.Generator().manual_seed(0))
        points = points.to(scorer.layout.centre)
        # A count of errors could miss a change to a few images or labels.
        loss = cross_entropy if scorer.loss is zero_one else scorer.loss
        sets = [each for each in (scorer.examples, scorer.holdout) if each is not None]
        return torch.cat([scorer.mean_loss(points, s, loss) for s in sets]).tolist()

    def _risk(self, position: Tensor) -> Tensor:
        return self._scorer.risk(position)

    def _holdout_risk(self, position: Tensor) -> Tensor:
        return self._scorer.holdout_risk(position)

    def _weights(self, position: Tensor) -> Tensor:
        return self._scorer.layout.weights(position)

    def _plan(self, settings: Settings) -> Plan:
        return choose_plan(self, self._scorer, settings)

    def _make_chains(
        self, plan: Plan, count: int, generator: torch.Generator
    ) -> Chains:
        if plan.sampler == "layerwise":
            return LayerwiseChains(self._scorer, plan, count, generator)
        if plan.sampler == "kronecker":
            return KroneckerChains(self._scorer, plan, count, generator)
        if plan.sampler == "minibatch":
            return MinibatchChains(self._scorer, plan, count, generator)
        return KernelChains(self, plan, count, generator)

    @staticmethod
    def _require_classifier(landscape: Any, instead: str) -> None:
        """For a method that needs the 0-1 loss and the layer-by-layer moves."""
        if not isinstance(landscape, NetworkLandscape):
            raise TypeError(
                f"Expected a NetworkLandscape, not {type(landscape).__name__}. For "
                f"other landscapes, use {instead}."
            )
        counts_errors = landscape._scorer.loss is zero_one
        fault = (
            obstacle(landscape._scorer) if counts_errors else "the loss is not zero-one"
        )
        if fault:
            raise ValueError(f"This method does not apply: {fault}. Use {instead}.")

    def _whiten(self, best_known: Any) -> Tensor:
        if isinstance(best_known, nn.Module):
            pieces = [p.detach().flatten() for p in self._sampled(best_known)]
            best_known = torch.cat(pieces) if pieces else []
        return self._scorer.layout.position(self._one_point(best_known))

    def _reverse_start(
        self, risks: Tensor, generator: torch.Generator
    ) -> Tensor | None:
        return train(self._scorer, risks, generator) if self._trains else None
