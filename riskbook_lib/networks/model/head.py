"""The upper cut of a recording: the dense layers in which a model ends.

The fast moves then apply to a model with its own `forward`, as they do to a sequence.
"""

from typing import Any, NamedTuple

from torch import Tensor, fx, nn

from riskbook_lib.networks.model.examples import Inputs
from riskbook_lib.networks.model.forward import ACTIVATIONS, is_untouched
from riskbook_lib.networks.model.recording import RESHAPES, Recording, call_name

_BY_NAME = {layer.__name__.lower(): layer for layer in ACTIVATIONS}


class DenseHead(NamedTuple):
    layers: list[nn.Module]  # none, if the model has no such head
    linear: dict[str, nn.Linear]  # those of them that the model holds, by their paths
    start: fx.Node  # whose first argument is what lies below
    weights_below: list[str]
    obstacle: str  # why there are no layers


def find_head(model: nn.Module, recording: Recording, skip: set[str]) -> DenseHead:
    """Final calls that are named in `skip` are left out, as are final reshapes."""
    values, calls = recording.values, list(recording.last_calls())
    weights = [node.target for node in recording.graph.nodes if node.op == "get_attr"]
    head = DenseHead([], {}, recording.end, weights, "")
    # A value may also be changed on the side, as by `hidden[:, 0].zero_()`.
    overwritten = {_storage(values[node]) for node in recording.overwriting - {*calls}}
    layers: list[nn.Module] = []
    fault = "the model's output does not come from a layer"
    for call in calls:
        name, source = call_name(call), values.get(call.args[0])  # type: ignore[arg-type]
        fault = f"the model does not end in a sampled nn.Linear, but in {name}()"
        if not isinstance(source, Tensor) or not isinstance(values[call], Tensor):
            break
        if _storage(values[call]) in overwritten:
            fault = "the model changes its last layer's output in place"
            break
        reshapes = name in RESHAPES and source.numel() == values[call].numel()
        if not layers and (reshapes or name in skip):
            continue
        activation: Any = _BY_NAME.get(name.replace("_", ""))
        if not activation and name != "linear":
            break
        if source.shape[:-1] != recording.outputs.shape[:1]:
            fault = "the model's last layer acts on each position, not on flat features"
            break
        if activation:
            options = {k: v for k, v in call.kwargs.items() if k != "inplace"}
            layers = [activation(*call.args[1:], **options), *layers]
            continue
        if fault := _why_not_in_head(model, call, head.weights_below):
            fault = f"the model's last dense layer {fault}"
            break
        path = _path(call)
        layer: Any = model.get_submodule(path)
        layers, below = [layer, *layers], head.weights_below[: -len(_own(layer, path))]
        head = DenseHead(layers, head.linear | {path: layer}, call, below, "")
    return head if head.layers else head._replace(obstacle=fault)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _path(linear: fx.Node) -> str:
    weight: Any = linear.args[1]
    return str(weight.target).rpartition(".")[0]


def _own(layer: nn.Module, path: str) -> list[str]:
    return [name for name, _ in layer.named_parameters(path)]


def _why_not_in_head(model: nn.Module, call: fx.Node, sampled: list[str]) -> str:
    weight: Any = call.args[1] if call.args[1:] else call
    layer = model.get_submodule(_path(call)) if weight.op == "get_attr" else None
    if type(layer) is not nn.Linear:
        return "is fixed, or is not a plain nn.Linear with weights of its own"
    if not is_untouched(layer):
        return "has a hook, a pruning mask or a replaced forward"
    own = _own(layer, _path(call))
    if not set(own) <= set(sampled):
        return "has a fixed parameter"
    if any([*node.users] != [call] for node in call.graph.nodes if node.target in own):
        return "has weights that are also used elsewhere"
    if own != sampled[-len(own) :]:  # which keeps the order of a draw
        return "is defined before another sampled parameter"
    return ""


class _HeadReached(BaseException):
    """Carries the features out of the model, past any `except Exception` in it."""


class _Exit(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features = layer.in_features, layer.out_features

    def forward(self, features: Tensor) -> Tensor:
        raise _HeadReached(features)


class UpToHead(nn.Module):
    """Runs a model as far as its head, whose layers it takes out of the model.

    Unlike a replay of the graph, the model's own code takes inputs of any shape.
    """

    def __init__(self, model: nn.Module, head: DenseHead) -> None:
        super().__init__()
        self.model = model
        for path, layer in head.linear.items():
            model.set_submodule(path, _Exit(layer))

    def forward(self, x: Inputs) -> Tensor:
        try:
            self.model(x)
        except _HeadReached as reached:
            features: Tensor = reached.args[0]
            return features
        raise RuntimeError("The model did not use its last layers.")
