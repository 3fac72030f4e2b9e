"""The shape of a stage's samples, which sets the next stage's axes and step widths."""

import torch
from torch import Tensor

from riskbook_lib.sampling.moves.kernels import State

_SAMPLES_PER_AXIS = 30  # fewer, and the fitted axes would be mostly noise


class Shape:
    """Running moments of the position and of the force on it."""

    def __init__(self, position: Tensor, sweeps: int) -> None:
        chains, dim = position.shape
        self._full = 1 < dim <= min(128, chains * sweeps / _SAMPLES_PER_AXIS)
        self._origin = position.mean(0)  # keeps the variance's digits
        self._sum = torch.zeros_like(self._origin)
        self._squares = position.new_zeros((2, dim, dim) if self._full else (2, dim))
        self.samples = 0

    def add(self, state: State, beta: float) -> None:
        offset = state.position - self._origin
        self.samples += len(offset)
        self._sum += offset.sum(0)
        self._squares[0] += self._square(offset)
        if state.gradient is not None:
            force = state.position.add(state.gradient, alpha=beta)
            self._squares[1] += self._square(force)

    def _square(self, values: Tensor) -> Tensor:
        return values.T @ values if self._full else values.square_().sum(0)

    def fit(self) -> tuple[Tensor | None, Tensor, Tensor, Tensor]:
        """A rotation to better axes, if any; along them the mean, sd and curvature."""
        shift = self._sum / self.samples
        # The mean squared force equals the mean curvature.
        spread, curvature = self._squares / self.samples
        mean, spread = self._origin + shift, spread - self._square(shift[None])
        turn = None
        if self._full:
            if (turn := _principal_axes(spread)) is not None:
                mean = mean @ turn
                spread, curvature = turn.T @ spread @ turn, turn.T @ curvature @ turn
            spread, curvature = spread.diagonal(), curvature.diagonal()
        return turn, mean, spread.clamp(min=0).sqrt(), curvature


def _principal_axes(covariance: Tensor) -> Tensor | None:
    """None where the present axes will do: they may suit the risk as no others can."""
    matrix = covariance.cpu().double()  # MPS has no eigh
    if not (matrix.diagonal() > 0).all():
        return None
    sd = matrix.diagonal().sqrt()
    spectrum = torch.linalg.eigvalsh(matrix / sd / sd[:, None])
    if spectrum[-1] < 3 * spectrum[0]:
        return None
    return torch.linalg.eigh(matrix)[1].to(covariance.dtype).to(covariance.device)
