"""The axes along which chains keep their positions, and their steps' widths there."""

import torch
from torch import Tensor

from riskbook_lib.sampling.moves import axes
from riskbook_lib.sampling.moves.kernels import State
from riskbook_lib.sampling.moves.shape import Shape
from riskbook_lib.sampling.target import Target

_SAMPLES_PER_BENT_AXIS = 4  # of a stage, for free axes through hidden layers
_MOST_TO_MULTIPLY_OUT = 256  # weights, whose axes are quickest as one matrix
_FACTOR = "factor/"

Fitted = dict[str, Tensor]  # the chains' own, in which a checkpoint finds all of this


class Frame:
    """Up to `most_dense` weights get free axes, and a larger network Kronecker's."""

    def __init__(self, target: Target, samples: int, most_dense: int) -> None:
        self._dim, self._shapes, self._samples = target.dim, target.matrices, samples
        # Hidden layers bend the landscape, and free axes would fit its local bends.
        if len(self._shapes) > 2 or sum(min(shape) > 1 for shape in self._shapes) > 1:
            most_dense = min(most_dense, samples // _SAMPLES_PER_BENT_AXIS)
        self._most_dense = most_dense
        self._there: axes.Turns = {}
        self._back: axes.Turns = {}

    def turned(self, whitened: Tensor) -> Tensor:
        return axes.turned(whitened.contiguous(), self._there, self._shapes)

    def whitened(self, position: Tensor) -> Tensor:
        return axes.turned(position, self._back, self._shapes)

    def take_up(self, fitted: Fitted) -> None:
        """Use the axes that have been fitted or loaded."""
        turns = {
            k: v.contiguous() for k, v in fitted.items() if k.startswith(axes.DENSE)
        }
        if axes.DENSE in turns:  # as an earlier release may have chosen
            self._most_dense = self._dim
        elif turns and self._dim <= _MOST_TO_MULTIPLY_OUT:
            identity = fitted["widths"].new_ones(self._dim).diag()
            turns = {axes.DENSE: axes.turned(identity, turns, self._shapes)}
        self._there, self._back = turns, {key: turn.T for key, turn in turns.items()}

    def watch(self, state: State, beta: float, fitted: Fitted) -> Shape:
        """For a stage's samples. It borrows the Kronecker factors until `refit`."""
        names = [name for name in fitted if name.startswith(_FACTOR)]
        factors = {name.removeprefix(_FACTOR): fitted.pop(name) for name in names}
        shapes = self._shapes if self._dim > self._most_dense else ()
        return Shape(state, beta, self._samples, self._most_dense, shapes, factors)

    def refit(self, shape: Shape, fitted: Fitted, count: int) -> axes.Turns:
        """Suit the samples, for the `count`-th time. Returns the turn of the axes."""
        # Widths along new Kronecker axes are a guess, which the next stage mends.
        turns, mean, sd, curvature = shape.fit(axes.DENSE in fitted, count % 2 == 0)
        fitted |= {_FACTOR + key: factor for key, factor in shape.factors.items()}
        if turns:
            fitted |= {k: fitted[k] @ t if k in fitted else t for k, t in turns.items()}
            fitted["widths"] = fitted["widths"].min().expand_as(mean)
            self.take_up(fitted)
        if curvature is None:
            fitted["widths"] = torch.maximum(sd, fitted["widths"] / 4).clamp(max=1)
            return turns
        fitted.pop("mean", None)
        old = fitted["widths"] * fitted.pop("sd", sd.new_ones(1)).min()
        if not curvature.isfinite().all():  # no chain has moved
            fitted["widths"] = old / 2
        elif shape.fits_gaussian:
            fitted |= {"mean": mean, "sd": sd, "widths": curvature.rsqrt() / sd}
        else:
            fitted["widths"] = curvature.rsqrt()
        return turns

    def carry(self, values: Tensor, turns: axes.Turns) -> Tensor:
        """Vectors along the old axes, after this turn."""
        return axes.turned(values, turns, self._shapes) if values.ndim > 1 else values
