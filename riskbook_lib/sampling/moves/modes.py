"""The search for a risk's modes, and a Gaussian for each. They only shape proposals."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Risk = Callable[[Tensor], Tensor]
Slopes = Callable[[Tensor], tuple[Tensor, Tensor]]  # risks, and their gradients

_MOST_MODES = 16
_MOST_MISFITS = 2  # points that are no Gaussian's mean, after which a search gives up
_MOST_STEPS = 12  # of a descent
_LEAST_GAIN = 0.05  # nats, that a step must promise
_WAYPOINTS = (0.05, 0.2, 0.5, 0.8)  # along a line, at which to look for a barrier
_LEAST_BARRIER = 2.0  # nats
_MOST_RISE = 1.0  # nats, at one standard deviation from a mode


class Gaussians(NamedTuple):
    """Laplace's approximation to each mode of prior × exp(-βR)."""

    means: Tensor  # (modes, dim)
    roots: Tensor  # (modes, dim, dim): symmetric square roots of the covariances
    inverses: Tensor  # of the roots
    log_volumes: Tensor  # (modes,): their log determinants
    energies: Tensor  # (modes,): at the means

    def locate(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's likeliest mode, and its standardised offset from that."""
        offsets = (position - self.means[:, None]) @ self.inverses
        costs = torch.linalg.vector_norm(offsets, dim=2).square() / 2
        labels = (costs + self.energies[:, None]).min(0)[1]
        return labels, offsets[labels, torch.arange(len(labels), device=labels.device)]

    def place(self, labels: Tensor, offsets: Tensor) -> Tensor:
        """The points with these standardised offsets from these modes."""
        points = self.means[:, None] + offsets @ self.roots
        return points[labels, torch.arange(len(labels), device=labels.device)]


class Modes(NamedTuple):
    """The risk to second order about each of its minima."""

    points: Tensor  # (modes, dim)
    risks: Tensor  # (modes,)
    gradients: Tensor  # (modes, dim)
    axes: Tensor  # (modes, dim, dim): the Hessians' eigenvectors, as rows
    curvatures: Tensor  # (modes, dim): their eigenvalues, or 0 for a negative one

    def at(self, beta: float) -> Gaussians:
        sd = (1 + beta * self.curvatures).rsqrt()[:, :, None]
        roots = self.axes.mT @ (self.axes * sd)
        pull = (self.points + beta * self.gradients)[:, None] @ roots
        energies = energy(self.points, self.risks, beta)
        return Gaussians(
            self.points - (pull @ roots)[:, 0],
            roots,
            self.axes.mT @ (self.axes / sd),
            sd.log().sum((1, 2)),
            energies - pull.square().sum((1, 2)) / 2,
        )


class Ends(NamedTuple):
    """Of descents, lowest first."""

    points: Tensor
    energies: Tensor


def search(descents: Ends, risk: Risk, slopes: Slopes, beta: float) -> Modes | None:
    """The modes at this β in which these descents ended, if there are several."""
    (ends, energies), misfits = descents, 0
    found: list[Modes] = []
    while len(ends) and len(found) < _MOST_MODES and misfits < _MOST_MISFITS:
        lowest = ends[:1]
        apart = _highest_between(ends, lowest, risk, beta) > energies + _LEAST_BARRIER
        apart[:1] = False
        ends, energies = ends[apart], energies[apart]
        if not (found or len(ends)):
            break
        mode = expansion(lowest, slopes)
        if _fits(mode, risk, beta):
            found.append(mode)
        else:
            misfits += 1
    return Modes(*map(torch.cat, zip(*found, strict=True))) if len(found) > 1 else None


def numerical_slopes(risk: Risk, points: Tensor) -> tuple[Tensor, Tensor]:
    return risk(points), _differences(risk, points).nan_to_num(0, 0, 0)


def _differences(function: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    """(points, dim, ...): the derivative along each axis, by central differences."""
    count, dim = points.shape
    step = torch.finfo(points.dtype).eps ** (1 / 3)
    shifts = points.new_full((dim,), step).diag()
    values = function((points[:, None] + torch.cat([shifts, -shifts])).flatten(0, 1))
    values = values.unflatten(0, (count, 2, dim))
    return (values[:, 0] - values[:, 1]) / (2 * step)


def energy(points: Tensor, risks: Tensor, beta: float) -> Tensor:
    energies = beta * risks + torch.linalg.vecdot(points, points) / 2
    return energies.nan_to_num(math.inf, math.inf, math.inf)


def descend(points: Tensor, slopes: Slopes, beta: float) -> Ends:
    """Gradient descent with Barzilai and Borwein's steps.

    Points on a plateau of the risk are left out.
    """
    risks, gradients = slopes(points)
    energies = energy(points, risks, beta)
    kept = gradients.any(1) & energies.isfinite()
    points, energies = points[kept], energies[kept]
    forces = points + beta * gradients[kept]
    ends, levels = points.clone(), energies.clone()
    rates, going = 0.1 / forces.norm(dim=1), torch.arange(len(ends), device=ends.device)
    for _ in range(_MOST_STEPS):
        norms = forces.norm(dim=1)
        rates = torch.minimum(rates, 1 / norms)
        own = (rates * norms.square() > _LEAST_GAIN).nonzero()[:, 0]
        if not len(own):
            break
        going, points, energies, forces, rates = (
            each.index_select(0, own)
            for each in (going, points, energies, forces, rates)
        )
        moves = -rates[:, None] * forces
        trials = points + moves
        risks, gradients = slopes(trials)
        new, pulls = energy(trials, risks, beta), trials.add(gradients, alpha=beta)
        bends = torch.linalg.vecdot(moves, pulls - forces) / moves.square().sum(1)
        lower = new < energies
        rates = (1 / bends).where(bends > 0, 4 * rates).where(lower, rates / 4)
        points = trials.where(lower[:, None], points)
        forces = pulls.where(lower[:, None], forces)
        energies = new.where(lower, energies)
        ends[going], levels[going] = points, energies
    levels, order = levels.sort(stable=True)
    return Ends(ends[order], levels)


def _highest_between(starts: Tensor, end: Tensor, risk: Risk, beta: float) -> Tensor:
    """The highest energy on the straight line from each start."""
    along = starts.new_tensor(_WAYPOINTS)[:, None, None]
    line = starts.addcmul(along, end - starts).flatten(0, 1)
    return energy(line, risk(line), beta).view(len(along), -1).amax(0)


def expansion(point: Tensor, slopes: Slopes) -> Modes:
    hessian = _differences(lambda x: slopes(x)[1], point).nan_to_num(0, 0, 0)
    # On the host, as MPS has no eigh.
    spectrum = torch.linalg.eigh((hessian + hessian.mT).cpu().double() / 2)
    curvatures, axes = (part.to(point.dtype).to(point.device) for part in spectrum)
    return Modes(point, *slopes(point), axes.mT, curvatures.clamp(min=0))


def _fits(mode: Modes, risk: Risk, beta: float) -> bool:
    """Whether the risk is near enough to its expansion. A curved valley is not."""
    gaussian = mode.at(beta)
    reach = (mode.axes @ gaussian.roots)[0]  # a standard deviation along each axis
    points = gaussian.means + torch.cat([0 * mode.points, reach, -reach])
    energies = energy(points, risk(points), beta)
    rise = energies[1:].view(2, -1).mean(0).max() - energies[0]  # ½, for a Gaussian
    halfway = (energy(mode.points, mode.risks, beta) + gaussian.energies) / 2
    return bool(rise < _MOST_RISE and energies[0] < halfway + _LEAST_GAIN)
