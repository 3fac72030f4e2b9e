"""Gibbs learning, against plain rejection from the prior."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from tiny_networks import DEVICES, forget_the_work, landscape, prior_risks
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks import gibbs
from riskbook_lib.networks.samplers.layerwise import integrator


def miss(space, problem):
    """How far log Z(D) lies from brute force's, with no allowance for lag."""
    risks, middles = prior_risks(problem)[0], space.by_chain.mean(0)
    fits = int((risks == 0).sum())
    error = math.hypot(stats.sem(middles), fits**-0.5)
    assert error < 0.5
    return (space.log_mass.value - math.log(fits / len(risks))) / error


@pytest.mark.parametrize("device", DEVICES)
def test_a_tiny_cnn_has_the_mass_that_brute_force_finds(device):
    problem = landscape("roomy", device=device)
    space = rb.version_space(problem, chains=48)
    assert abs(miss(space, problem)) < 4
    x, y = problem.target.scorer.examples
    assert len(space.draws.unique(dim=0)) == 48
    for weights in space.draws:
        assert torch.equal(problem.to_model(weights).to(device)(x).argmax(1), y)


def test_chains_that_forget_the_work_of_their_kicks_fail(monkeypatch):
    forget_the_work(monkeypatch, integrator)
    problem = landscape("roomy")
    assert abs(miss(rb.version_space(problem, chains=48), problem)) > 4


def wedge(angle):
    """A perceptron in the plane that fits just if its direction is in (0, angle)."""
    x = torch.tensor([[0.0, 1.0], [-math.sin(angle), math.cos(angle)]])
    model = nn.Sequential(nn.Linear(2, 1, bias=False))
    return rb.NetworkLandscape(model, x, torch.tensor([1, 0]), device="cpu")


def test_a_narrow_wedge_has_its_exact_mass_and_is_filled_evenly():
    space = rb.version_space(
        wedge(0.1), effort=2, chains=400, observe=lambda w: w[:, 1].atan2(w[:, 0]) / 0.1
    )
    assert space.log_mass.stderr < 0.4
    assert (
        abs(space.log_mass.value - math.log(0.1 / (2 * math.pi)))
        < 4 * space.log_mass.stderr
    )
    shares = np.histogram(space.draws, np.linspace(0, 1, 5))[0] / 400
    assert shares.sum() == pytest.approx(1)
    assert np.abs(shares - 0.25).max() < 4 * (0.25 * 0.75 / 400) ** 0.5


def test_examples_that_contradict_each_other_give_an_error():
    model = nn.Sequential(nn.Linear(2, 3))
    x, y = torch.tensor([[1.0, 0], [1, 0], [0, 1]]), torch.tensor([0, 1, 2])
    with pytest.raises(ValueError, match="no perfect fit"):
        rb.version_space(rb.NetworkLandscape(model, x, y), effort=0.5)


def test_directions_that_disagree_are_not_trusted():
    noise = np.random.default_rng(0).normal(0, 0.5, (2, 4))
    assert gibbs._pooled(noise - 50).trusted
    lagging = gibbs._pooled(noise + [[-55], [-45]])
    assert not lagging.trusted and "effort" in lagging.reason
    assert lagging.stderr > 4  # so that either end is within reach


@pytest.mark.parametrize(
    ("problem", "error", "cause"),
    [
        (lambda: rb.Landscape(lambda w: w[:, 0], 2), TypeError, "NetworkLandscape"),
        (lambda: landscape("wide", "cross-entropy"), ValueError, "not zero-one"),
    ],
)
def test_other_landscapes_are_refused_with_a_remedy(problem, error, cause):
    with pytest.raises(error, match=f"{cause}.*beta=inf"):
        rb.version_space(problem())
