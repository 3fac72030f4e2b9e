"""Modes of unequal width get their right weights, or the result is not trusted."""

import math
from functools import partial

import pytest
import torch
from long_runs import interrupted

import riskbook_lib as rb
from riskbook_lib.sampling.moves import modes
from riskbook_lib.sampling.run import checkpoint

SHARES = torch.tensor([0.4, 0.3, 0.2, 0.1], dtype=torch.float64)
WIDTHS = torch.tensor([0.5, 0.7, 0.85, 1.0], dtype=torch.float64)


def log_parts(w):
    """Of four normalised Gaussians, at ±4 on the first two axes."""
    means = w.new_tensor([[4, 0], [-4, 0], [0, 4], [0, -4]])
    squares = (w[:, None, :2] - means).square().sum(2)
    squares = squares + w[:, 2:].square().sum(1, keepdim=True)
    norms = w.shape[1] / 2 * (2 * math.pi * WIDTHS**2).log()
    return SHARES.log() - norms - squares / WIDTHS**2 / 2


def mixture(dim, gradient=True):
    """Its Z(1) is 20^-dim."""

    def risk(w):
        return -log_parts(w if gradient else w.detach()).logsumexp(1)

    return rb.Landscape(risk, dim, bounds=(-10, 10))


def worst_share(draws):
    """In standard errors."""
    shares = log_parts(draws).softmax(1).mean(0)
    return ((shares - SHARES) / (SHARES * (1 - SHARES) / len(draws)).sqrt()).abs().max()


def search(risk, dim, beta):
    generator = torch.Generator().manual_seed(0)
    starts = torch.randn(200, dim, generator=generator, dtype=torch.float64)
    slopes = partial(modes.numerical_slopes, risk)
    return modes.search(modes.descend(starts, slopes, beta), risk, slopes, beta)


@pytest.fixture
def no_switches(monkeypatch):
    monkeypatch.setattr(modes, "search", lambda *_: None)


def test_log_z_in_thirty_dimensions():
    found = rb.risk_entropy(mixture(30), 1).log_partition(1)
    assert found.trusted and found.stderr < 0.15
    assert abs(found.value + 30 * math.log(20)) < 4 * found.stderr


@pytest.mark.parametrize("gradient", [True, False])
def test_each_mode_gets_its_share_of_the_draws(gradient):
    assert worst_share(rb.sample(mixture(16, gradient), 1, chains=512)) < 4


def test_with_no_switches_the_shares_are_wrong_and_sample_warns(
    no_switches, monkeypatch
):
    with pytest.warns(RuntimeWarning, match="that the chains have missed"):
        rb.sample(mixture(16), 1)
    # The check on the modes' shares must also see it alone.
    blind = "riskbook_lib.sampling.moves.all_weights.implied_log_z"
    monkeypatch.setattr(blind, lambda *_: -math.inf)
    with pytest.warns(RuntimeWarning, match="modes may have the wrong weights"):
        assert worst_share(rb.sample(mixture(16), 1)) > 8


def test_with_no_switches_trust_is_withdrawn(no_switches):
    found = rb.risk_entropy(mixture(16), 1).log_partition([0.1, 1])
    assert found.trusted.tolist() == [True, False]
    assert "modes may have the wrong weights" in found.reason


def test_laplaces_approximation_is_exact_for_oblique_gaussians():
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(2, 5, 5, generator=generator, dtype=torch.float64)
    hessians = noise @ noise.mT + torch.eye(5)
    centres, depths = (
        noise.new_tensor([[1.0] * 5, [-1.0] * 5]),
        noise.new_tensor([0, 1]),
    )

    def risk(w):
        offsets = w - centres[:, None]
        return (((offsets @ hessians) * offsets).sum(2) / 2 + depths[:, None]).amin(0)

    found = search(risk, 5, beta=10.0).at(2.0)
    # The mass of a mode is a Gaussian integral.
    wider = torch.eye(5) + (2 * hessians).inverse()
    squares = (centres * torch.linalg.solve(wider, centres)).sum(1)
    masses = -(squares + (2 * hessians @ wider).logdet()) / 2 - 2 * depths
    assert (found.log_volumes - found.energies - masses).abs().max() < 1e-3


@pytest.mark.parametrize(
    "risk",
    [
        lambda w: (w - 1).square().sum(1),
        lambda w: (w.norm(dim=1) - 2).square(),
        lambda w: (1 - w[:, 0]) ** 2 + 100 * (w[:, 1] - w[:, 0] ** 2) ** 2,
        lambda w: (w > 0).double().sum(1),
    ],
    ids=["bowl", "sphere", "curved valley", "steps"],
)
def test_one_mode_costs_no_switches(risk):
    assert search(risk, 3, beta=100.0) is None


@pytest.mark.parametrize("gradient", [True, False])
def test_the_modes_outlast_a_stop(gradient, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)

    def run(**options):
        return rb.sample(mixture(9, gradient), 1, effort=0.05, **options)

    with interrupted(lambda stages: stages[-1].beta > 0.2):
        run(checkpoint=tmp_path / "run.npz")
    assert b"state/mode_axes" in (tmp_path / "run.npz").read_bytes()
    assert torch.equal(run(checkpoint=tmp_path / "run.npz"), run())


def test_walls_across_two_dozen_axes_are_trusted():
    landscape = rb.Landscape(lambda w: (w > 0).double().mean(1), 24)
    found = rb.risk_entropy(landscape, 6 * 24).log_partition(6 * 24)
    assert found.trusted and found.stderr < 0.15
    assert abs(found.value - 24 * math.log((1 + math.exp(-6)) / 2)) < 4 * found.stderr
