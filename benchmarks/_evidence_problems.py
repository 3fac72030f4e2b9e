"""The test problems of nested sampling, with exact answers by quadrature.

Each risk is minus a log likelihood, so that log Z(1) is the log evidence.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import stats
from scipy.special import log_softmax, logsumexp, softmax
from torch import Tensor

Nodes = tuple[np.ndarray, np.ndarray]  # values, and the log prior mass of each


@dataclass
class Evidence:
    """A risk that is a sum of independent terms, each tabulated on a grid."""

    name: str
    risk: Callable[[Tensor], Tensor]
    dim: int
    tabulate: Callable[[], list[Nodes]]
    prior: dict[str, Any] = field(default_factory=dict)
    beta_max: float = 1.0
    stepped: bool = False
    best_known: Any = None

    @cached_property
    def _terms(self) -> list[Nodes]:
        return [(risks.ravel(), masses.ravel()) for risks, masses in self.tabulate()]

    def log_partition(self, beta: float) -> float:
        return sum(logsumexp(masses - beta * risks) for risks, masses in self._terms)

    def boltzmann_risk(self, beta: float) -> float:
        return sum(softmax(mass - beta * risks) @ risks for risks, mass in self._terms)

    def learning_coefficient(self, beta: float) -> float:
        variance = 0.0
        for risks, masses in self._terms:
            shares = softmax(masses - beta * risks)
            variance += shares @ (risks - shares @ risks) ** 2
        return beta**2 * variance


def _uniform(low: float, high: float, count: int) -> Nodes:
    middles = low + (high - low) * (np.arange(count) + 0.5) / count
    return middles, np.full(count, -math.log(count))


def _normal(scale: float, count: int) -> Nodes:
    values = np.linspace(-6 * scale, 6 * scale, count)
    return values, log_softmax(stats.norm.logpdf(values / scale))


def _squared_norm(scale: float, dim: int, least: float, count: int) -> Nodes:
    """Of `dim` normal weights, evenly in the logarithm."""
    values = np.geomspace(least, scale**2 * stats.chi2.isf(1e-12, dim), count)
    density = stats.chi2.logpdf(values, dim, scale=scale**2)
    return values, log_softmax(density + np.log(values))


def _grid(function: Callable[..., np.ndarray], *axes: Nodes) -> Nodes:
    values, masses = (np.ix_(*parts) for parts in zip(*axes, strict=True))
    return function(*values), sum(masses[1:], masses[0])


def _eggbox() -> Evidence:
    def risk(w: Tensor) -> Tensor:
        return -((2 + (w / 2).cos().prod(1)) ** 5)

    def tabulate() -> list[Nodes]:
        side = _uniform(0, 10 * math.pi, 800)
        return [
            _grid(lambda x, y: -((2 + np.cos(x / 2) * np.cos(y / 2)) ** 5), side, side)
        ]

    return Evidence("eggbox", risk, 2, tabulate, {"bounds": (0, 10 * math.pi)})


def _shells(dim: int = 10) -> Evidence:
    """Two, of radius 2 and width 0.1, about ±3.5 on the first axis."""

    def risk(w: Tensor) -> Tensor:
        squares = (w[:, :1] - w.new_tensor([-3.5, 3.5])).square()
        radii = (squares + w[:, 1:].square().sum(1, keepdim=True)).sqrt()
        return -(-50 * (radii - 2).square()).logsumexp(1)

    def height(x: np.ndarray, rest: np.ndarray) -> np.ndarray:
        left, right = (np.sqrt((x - c) ** 2 + rest) - 2 for c in (-3.5, 3.5))
        return -np.logaddexp(-50 * left**2, -50 * right**2)

    def tabulate() -> list[Nodes]:
        return [_grid(height, _normal(3, 600), _squared_norm(3, dim - 1, 0.01, 600))]

    return Evidence("shells", risk, dim, tabulate, {"scale": 3})


def _log_gamma(dim: int = 10) -> Evidence:
    """Four modes in the first two weights. Half of the weights have a heavy tail."""
    skewed = dim // 2 + 1

    def risk(w: Tensor) -> Tensor:
        near, far = w - 10, w[:, :2] + 10
        first = torch.logaddexp(*(x[:, 0] - x[:, 0].exp() for x in (near, far)))
        second = torch.logaddexp(*(-x[:, 1].square() / 2 for x in (near, far)))
        tails = (near[:, 2:skewed] - near[:, 2:skewed].exp()).sum(1)
        return near[:, skewed:].square().sum(1) / 2 - first - second - tails

    def tabulate() -> list[Nodes]:
        x, masses = _uniform(-20, 15, 6000)
        tails = [-stats.loggamma.logpdf(x, 1, loc) for loc in (10, -10)]
        bowls = [(x - loc) ** 2 / 2 for loc in (10, -10)]
        terms = [-np.logaddexp(-a, -b) for a, b in (tails, bowls)]
        terms += [tails[0]] * (skewed - 2) + [bowls[0]] * (dim - skewed)
        return [(term, masses) for term in terms]

    return Evidence("LogGamma", risk, dim, tabulate, {"bounds": (-20, 15)})


def _rosenbrock() -> Evidence:
    def height(x: Any, y: Any) -> Any:
        return (1 - x) ** 2 + 100 * (y - x**2) ** 2

    def tabulate() -> list[Nodes]:
        return [_grid(height, _uniform(-5, 5, 1000), _uniform(-5, 5, 1000))]

    prior = {"bounds": (-5, 5)}
    return Evidence("Rosenbrock", lambda w: height(*w.T), 2, tabulate, prior)


def _funnel(dim: int = 10) -> Evidence:
    """The first weight is N(0, 1), and is the log variance of the others."""

    def risk(w: Tensor) -> Tensor:
        v = w[:, 0]
        return (v.square() + (dim - 1) * v + w[:, 1:].square().sum(1) / v.exp()) / 2

    def height(v: np.ndarray, rest: np.ndarray) -> np.ndarray:
        return (v**2 + (dim - 1) * v + rest * np.exp(-v)) / 2

    def tabulate() -> list[Nodes]:
        return [_grid(height, _normal(3, 400), _squared_norm(3, dim - 1, 1e-6, 400))]

    return Evidence("funnel", risk, dim, tabulate, {"scale": 3})


def _mixture(dim: int, shares: list[float], widths: list[float]) -> Evidence:
    """Four round Gaussians, at ±4 on the first two axes."""
    means = [(4, 0), (-4, 0), (0, 4), (0, -4)]
    peaks = np.log(shares) - dim * np.log(widths)

    def risk(w: Tensor) -> Tensor:
        squares = (w[:, None, :2] - w.new_tensor(means)).square().sum(2)
        squares = squares + w[:, 2:].square().sum(1, keepdim=True)
        logs = w.new_tensor(peaks) - squares / w.new_tensor(widths).square() / 2
        return -logs.logsumexp(1)

    def height(x: np.ndarray, y: np.ndarray, rest: np.ndarray) -> np.ndarray:
        logs = [
            peak - ((x - a) ** 2 + (y - b) ** 2 + rest) / (2 * width**2)
            for peak, (a, b), width in zip(peaks, means, widths, strict=True)
        ]
        return -logsumexp(logs, axis=0)

    def tabulate() -> list[Nodes]:
        side = _normal(4, 140)
        return [_grid(height, side, side, _squared_norm(4, dim - 2, 0.01, 80))]

    return Evidence(f"unequal mixture in {dim}", risk, dim, tabulate, {"scale": 4})


def _two_modes(dim: int, width: float) -> Evidence:
    """At ±4 on the first axis. The narrower holds nine tenths of the evidence."""
    widths = np.array([width, 1.0])
    peaks = np.log([0.9, 0.1]) - dim * np.log(widths)

    def risk(w: Tensor) -> Tensor:
        squares = (w[:, :1] - w.new_tensor([4, -4])).square()
        squares = squares + w[:, 1:].square().sum(1, keepdim=True)
        return -(w.new_tensor(peaks) - squares / w.new_tensor(2 * widths**2)).logsumexp(
            1
        )

    def height(x: np.ndarray, rest: np.ndarray) -> np.ndarray:
        narrow = peaks[0] - ((x - 4) ** 2 + rest) / (2 * width**2)
        return -np.logaddexp(narrow, peaks[1] - ((x + 4) ** 2 + rest) / 2)

    def tabulate() -> list[Nodes]:
        return [_grid(height, _normal(4, 400), _squared_norm(4, dim - 1, 1.0, 1000))]

    return Evidence(f"two modes in {dim}", risk, dim, tabulate, {"scale": 4})


def _radial(
    name: str, height: Callable[[Tensor], Tensor], dim: int, beta_max: float
) -> Evidence:
    """A risk that is a function of the weights' squared norm."""

    def tabulate() -> list[Nodes]:
        squares, masses = _squared_norm(1, dim, 1e-6, 200_000)
        return [(height(torch.from_numpy(squares)).numpy(), masses)]

    def risk(w: Tensor) -> Tensor:
        return height(w.square().sum(1))

    return Evidence(name, risk, dim, tabulate, beta_max=beta_max)


def _spike(square: Tensor) -> Tensor:
    """In ten dimensions it holds nine tenths of the evidence, on a broader slab."""
    spike = math.log(0.9) - 10 * math.log(0.03) - square / (2 * 0.03**2)
    return -torch.logaddexp(spike, math.log(0.1) - 10 * math.log(0.3) - square / 0.18)


def _hidden_step(square: Tensor) -> Tensor:
    """A bowl, with a small jump at a radius that the prior never reaches."""
    return square / 2 + 0.002 * torch.sigmoid(1e9 * (square - 0.5))


def _product() -> Evidence:
    """A 4-1-8 linear network, whose teacher is zero."""

    def risk(w: Tensor) -> Tensor:
        return w[:, :4].square().sum(1) * w[:, 4:].square().sum(1) / 2

    def tabulate() -> list[Nodes]:
        layers = _squared_norm(1, 4, 1e-10, 1000), _squared_norm(1, 8, 1e-6, 600)
        return [_grid(lambda first, second: first * second / 2, *layers)]

    return Evidence("4-1-8 linear network", risk, 12, tabulate, beta_max=1e4)


def _forbidden(dim: int = 6, walls: int = 4) -> Evidence:
    """A bowl about 1, in which the first few weights may not be negative."""

    def risk(w: Tensor) -> Tensor:
        bowl = 10 * (w - 1).square().sum(1)
        return bowl.where((w[:, :walls] >= 0).all(1), math.inf)

    def tabulate() -> list[Nodes]:
        x, masses = _normal(1, 4000)
        risks = 10 * (x - 1) ** 2
        walled = risks[x > 0], masses[x > 0]
        return [walled] * walls + [(risks, masses)] * (dim - walls)

    return Evidence("forbidden region", risk, dim, tabulate, stepped=True)


def evidence_problems() -> list[Evidence]:
    return [
        _eggbox(),
        _shells(),
        _log_gamma(),
        _rosenbrock(),
        _funnel(),
        _mixture(10, [0.4, 0.3, 0.2, 0.1], [0.4, 0.6, 0.8, 1.0]),
        _mixture(16, [0.4, 0.3, 0.2, 0.1], [0.5, 0.7, 0.85, 1.0]),
        _mixture(30, [0.4, 0.3, 0.2, 0.1], [0.7, 0.8, 0.9, 1.0]),
        _two_modes(100, 0.8),
        _radial("spike and slab", _spike, 10, 1.0),
        _radial("hidden step", _hidden_step, 50, 300.0),
        _product(),
        _forbidden(),
    ]
