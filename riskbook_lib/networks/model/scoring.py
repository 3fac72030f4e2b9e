"""A model, its data and its loss, as a risk of whitened positions."""

import copy
import warnings
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from riskbook_lib.networks.model import dense
from riskbook_lib.networks.model.examples import Examples, Inputs, first_input, trial
from riskbook_lib.networks.model.forward import (
    ACTIVATIONS,
    activations_per_example,
    chunk_size,
    is_plain_sequence,
    is_standard,
    outputs_of_chains,
)
from riskbook_lib.networks.model.losses import Loss, TwoScores
from riskbook_lib.networks.model.prior import Layout, is_even
from riskbook_lib.sampling.devices import allow_rnn_gradients
from riskbook_lib.sampling.target import with_gradient

_SMALL = 2**16  # numbers that one chain touches in a pass
_LEAST_CHUNK = 256  # examples, for which it pays to read the weights
_FILLS_GPU = 2**25  # activations, from which one chain at a time is faster than a batch


def each_loss(loss: Loss, outputs: Tensor, y: Tensor) -> Tensor:
    """(chains, examples), from outputs (chains, examples, ...)."""
    targets = y.expand(len(outputs), *y.shape).flatten(0, 1)
    return loss(outputs.flatten(0, 1), targets).reshape(outputs.shape[:2])


class Scorer:
    """Scores batches of chains with the whole forward pass.

    `no_head` says why no dense head was found in the model, if one was looked for.
    If `prior_saw_inputs`, a bound that needs an independent prior does not hold.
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
        prior_saw_inputs: bool = False,
    ) -> None:
        self.model, self.scales, self.local, self.loss = model, scales, local, loss
        self.examples, self.holdout, x = examples, holdout, examples.x
        self.no_head, self.device = no_head, examples.y.device
        self.prior_saw_inputs = prior_saw_inputs
        allow_rnn_gradients(model)
        self.layout = Layout(model, scales, local, next(model.parameters()))
        self.output_shape = model(trial(x, 2)).shape[1:]
        self.activations = activations_per_example(model, x)
        self.chunk = chunk_size(self.activations, self.device)
        self.work = self.activations * len(examples.y) + self.layout.dim
        self.light = self.work <= _SMALL
        # Whether all chains can go through the model in one batch.
        self.together = (self.light or not examples.y.is_cpu) and self._can_vectorise()
        self.small = self.together and self.light
        self.batched_on_gpu = self.together and not examples.y.is_cpu
        self._dense = self._dense_layers()

    @torch.no_grad()
    def to(self, device: torch.device) -> "Scorer":
        """Built anew, as the size of its chunks depends on the device and threads."""
        model = copy.deepcopy(self.model).to(device)
        sets = self.examples.to(device), self.holdout and self.holdout.to(device)
        notes = self.no_head, self.prior_saw_inputs
        return Scorer(model, self.scales, self.local, self.loss, *sets, *notes)

    @property
    def one_logit(self) -> bool:
        """Whether the model's last layer turns one logit into two scores."""
        return isinstance([*self.model.children()][-1], TwoScores)

    @property
    def head(self) -> range:
        """The final layers: sampled Linear ones, with only activations between them."""
        assert isinstance(self.model, nn.Sequential)
        layers = list(self.model)
        last = layers[-1]
        # A final softmax changes no prediction, and Head adds a logit's zero itself.
        idle = self.loss.counts_errors and type(last) in (nn.Softmax, nn.LogSoftmax)
        if idle or (isinstance(last, TwoScores) and not last.probability):
            layers.pop()
        start = len(layers)
        for index, layer in reversed(list(enumerate(layers))):
            names = (f"{index}.{name}" for name, _ in layer.named_parameters())
            if type(layer) is nn.Linear and all(is_even(self.scales[n]) for n in names):
                start = index
            elif type(layer) not in ACTIVATIONS:
                break
        return range(start, len(layers))

    @property
    def has_trunk(self) -> bool:
        """Whether any weights below the head are sampled."""
        layers = (int(name.partition(".")[0]) for name in self.layout.shapes)
        return min(layers) < self.head.start

    @property
    def head_shapes(self) -> list[torch.Size]:
        """The (units, inputs) of each of the head's dense layers."""
        names = (f"{index}.weight" for index in self.head)
        return [self.layout.shapes[n] for n in names if n in self.layout.shapes]

    @property
    def head_obstacle(self) -> str | None:
        """Why the layer-by-layer moves cannot sample this model, if they cannot."""
        model = self.model
        if self.local:
            return "the prior is not centred on zero"
        if len(list(model.named_parameters(remove_duplicate=False))) > len(self.scales):
            return "some parameters are tied"
        if is_plain_sequence(model) and self.head and len(self.output_shape) == 1:
            return None
        usual = "the model does not end in a sampled nn.Linear on flat features"
        return self.no_head or usual

    def chunk_for(self, chains: int) -> int:
        """Examples to score at once. On a GPU the chains share the room."""
        return max(1, self.chunk // chains) if self.batched_on_gpu else self.chunk

    def outputs(
        self, layers: nn.Module, parameters: dict[str, Tensor], x: Inputs
    ) -> Tensor:
        """Each chain's, from the model or its first layers."""
        together = self.together and self.activations * len(first_input(x)) < _FILLS_GPU
        return outputs_of_chains(layers, parameters, x, together)

    def risk(self, position: Tensor) -> Tensor:
        return self.mean_loss(position, self.examples, self.loss)

    def mean_loss(self, position: Tensor, examples: Examples, loss: Loss) -> Tensor:
        parameters = self.layout.split(self.layout.weights(position))
        totals = [
            each_loss(loss, self.outputs(self.model, parameters, x), y).sum(1)
            for x, y in examples.chunks(self.chunk_for(len(position)))
        ]
        return sum(totals[1:], totals[0]).to(position.dtype) / len(examples.y)

    def loss_and_gradient(
        self, position: Tensor, examples: Examples, loss: Loss
    ) -> tuple[Tensor, Tensor | None]:
        """A backward pass for each chunk keeps the memory to one chunk's worth."""
        if self._dense and loss.with_gradient:
            return self._dense_gradient(position, examples, loss)
        value, gradient = torch.zeros_like(position[:, 0]), torch.zeros_like(position)
        for chunk in examples.chunks(self.chunk_for(len(position))):
            mean = partial(self.mean_loss, examples=chunk, loss=loss)
            part, slope = with_gradient(mean, position)
            if slope is None:
                return self.mean_loss(position, examples, loss), None
            value.add_(part, alpha=len(chunk.y) / len(examples.y))
            gradient.add_(slope, alpha=len(chunk.y) / len(examples.y))
        return value, gradient

    def losses(self, position: Tensor, examples: Examples) -> Tensor:
        """Each chain's loss on each example."""
        parameters = self.layout.split(self.layout.weights(position))
        chunks = examples.chunks(max(1, self.chunk // len(position)))
        outputs = ((self.outputs(self.model, parameters, x), y) for x, y in chunks)
        return torch.cat([each_loss(self.loss, *pair) for pair in outputs], 1)

    def _dense_layers(self) -> dense.Layers:
        """The model's layers, if they are all dense and sampled, or activations."""
        x, model = self.examples.x, self.model
        if not (isinstance(x, Tensor) and is_plain_sequence(model)):
            return []
        layers = list(enumerate(model.children()))
        flattens = repr(layers[0][1]) == repr(nn.Flatten())
        layers, kinds = layers[flattens:], {type(m) for _, m in layers[flattens:]}
        names = [f"{i}.{name}" for i, m in layers for name, _ in m.named_parameters()]
        suits = (
            (flattens or x.ndim == 2)
            and len(layers) + flattens == len(model)  # type: ignore[arg-type]
            and kinds <= {nn.Linear, *ACTIVATIONS}
            and type(layers[0][1]) is nn.Linear
            and names == list(self.layout.shapes)
            and is_standard(model)
        )
        return layers if suits else []

    def _dense_gradient(
        self, position: Tensor, examples: Examples, loss: Loss
    ) -> tuple[Tensor, Tensor]:
        assert loss.with_gradient
        parameters = self.layout.split(self.layout.weights(position))
        count, size = len(examples.y), max(self.chunk // len(position), _LEAST_CHUNK)
        value = gradient = None
        for x, y in examples.chunks(size) if count > size else [examples]:
            signals = dense.forward(self._dense, x.flatten(1).T, parameters)
            total, slope = loss.with_gradient(signals[-1], y)
            _, pieces = dense.backward(self._dense, signals, parameters, slope, False)
            part = torch.cat(pieces, 1)
            value = total if value is None else value.add_(total)
            gradient = part if gradient is None else gradient.add_(part)
        assert value is not None and gradient is not None
        gradient.mul_(self.layout.scale).div_(count)
        return value.div_(count), gradient.nan_to_num_(0.0, 0.0, 0.0)

    def _can_vectorise(self) -> bool:
        parameters = self.layout.split(self.layout.centre.repeat(2, 1))
        try:
            with warnings.catch_warnings(action="error"):
                outputs_of_chains(self.model, parameters, trial(self.examples.x), True)
        # vmap refuses code that branches on values, and warns where it has to loop.
        except (RuntimeError, UserWarning):
            return False
        return True
