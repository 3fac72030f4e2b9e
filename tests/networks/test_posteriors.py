"""Many draws from each chain, PAC-Bayes bounds, and the manual's Bayes factor."""

import math
import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from estimates import assert_matches
from exact_networks import Truth, exact_landscape
from scipy import optimize, special, stats
from torch import nn

import riskbook_lib as rb
from riskbook_lib.sampling.estimates.bounds import pac_bayes


def bowl(**options):
    return rb.Landscape(lambda w: w.square().sum(1) / 2, 3, **options)


@pytest.mark.parametrize("beta", [0, 3])
def test_draws_are_distinct_and_have_the_exact_variance(beta):
    draws = rb.sample(bowl(), beta, chains=32, draws=50, effort=0.3)
    assert draws.shape == (32, 50, 3) and len(draws.unique()) > 0.7 * draws.numel()
    squares = draws.square().mean((1, 2))
    assert abs(squares.mean() - 1 / (1 + beta)) < 4 * stats.sem(squares) < 0.15


def test_observe_sees_one_draw_of_all_chains_at_a_time():
    options = {"chains": 5, "draws": 3, "effort": 0.03}
    norms = rb.sample(bowl(), 1, observe=lambda w: w.norm(dim=1), **options)
    assert torch.equal(norms, rb.sample(bowl(), 1, **options).norm(dim=2))
    assert rb.sample(bowl(), 1, **options | {"draws": 1}).shape == (5, 1, 3)


@pytest.mark.parametrize(
    ("draws", "message"),
    [(0, "draws must"), (2.5, "draws must"), (10**12, "would fit")],
)
def test_a_bad_number_of_draws_is_refused(draws, message):
    with pytest.raises(ValueError, match=message):
        rb.sample(bowl(), 1, draws=draws)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.norm, self.out = (
            nn.Linear(2, 3),
            nn.LayerNorm(3),
            nn.Linear(3, 2),
        )

    def forward(self, x):
        return self.out(self.norm(self.hidden(x)))


def test_named_draws_suit_arviz_and_the_users_model():
    import arviz

    x = torch.randn(10, 2, generator=torch.Generator().manual_seed(0))
    model = Net()
    landscape = rb.NetworkLandscape(
        model, x, (x[:, 0] > 0).long(), loss="cross-entropy", device="cpu"
    )
    weights = rb.sample(landscape, 5, chains=8, draws=40, effort=0.2)
    named = landscape.named(weights)
    assert list(named) == ["hidden.weight", "hidden.bias", "out.weight", "out.bias"]
    data = arviz.convert_to_dataset({k: v.numpy() for k, v in named.items()})
    assert data["out.weight"].shape == (8, 40, 2, 3)
    for name in named:
        assert np.isfinite(arviz.rhat(data)[name]).all()
        assert (arviz.ess(data)[name] > 1).all()
    outputs = torch.func.functional_call(model, landscape.named(weights[3, 7]), x)
    assert torch.equal(outputs, landscape.to_model(weights[3, 7])(x))
    with pytest.raises(ValueError, match="17 sampled weights"):
        landscape.named(weights[..., 1:])


def exact_bound(risk, divergence, n, delta=0.05):
    def surplus(r):
        kl = special.rel_entr([risk, 1 - risk], [r, 1 - r]).sum()
        return n * kl - divergence - math.log(2 * n**0.5 / delta)

    return optimize.brentq(surplus, risk + 1e-12, 1 - 1e-12)


def test_the_bound_solves_its_equation():
    assert pac_bayes(0.1, 7, 200, 0.01) == pytest.approx(exact_bound(0.1, 7, 200, 0.01))
    assert pac_bayes(0.0, 7, 100, 0.1) == pytest.approx(1 - (200 * math.e**7) ** -0.01)
    assert pac_bayes(0.5, 1e4, 10, 0.1) == 1


def test_the_bounds_of_an_exact_network():
    landscape, truth = exact_landscape("no trunk: linear"), Truth(20)
    betas = np.array([5.0, 40.0])
    risks = truth.boltzmann_risk(betas)
    divergences = -betas * risks - truth.log_partition(betas)
    exact = np.vectorize(exact_bound)(risks, divergences, 20)
    curve = rb.risk_entropy(landscape, 40, effort=0.3)
    assert_matches(curve.risk_bound(betas), exact, 0.01)
    bound = rb.version_space(landscape).risk_bound(0.1)
    assert_matches(bound, exact_bound(0, -truth.log_version_space, 20, 0.1), 0.02)


def test_the_bound_holds_over_many_data_sets_on_the_perceptron():
    """In the plane, a student's risk on the population is its angle over π."""
    margins = []
    for seed in range(30):
        x = torch.randn(40, 2, generator=torch.Generator().manual_seed(seed)).double()

        def risk(w, x=x):
            return ((w @ x.T > 0) != (x[:, 0] > 0)).double().mean(1)

        curve = rb.risk_entropy(rb.Landscape(risk, 2), 40, effort=0.01, seed=seed)
        angles = torch.linspace(-math.pi, math.pi, 2001, dtype=x.dtype)
        shares = (-40 * risk(torch.stack([angles.cos(), angles.sin()], 1))).softmax(0)
        population = float(shares @ angles.abs()) / math.pi
        margins.append(curve.risk_bound(40, examples=40).value - population)
    assert 0 < min(margins) < max(margins) < 0.3


def test_a_bound_that_does_not_apply_is_refused_or_flagged():
    x, y = torch.eye(4), torch.arange(4) % 2

    def curve(**options):
        landscape = rb.NetworkLandscape(nn.Linear(4, 2), x, y, device="cpu", **options)
        return rb.risk_entropy(landscape, 1, effort=0.1)

    with pytest.raises(ValueError, match="not cross-entropy"):
        curve(loss="cross-entropy").risk_bound(1)
    local = curve(prior=rb.Prior(1.0, local=True))
    assert "own weights" in local.risk_bound(1).reason
    plain = rb.risk_entropy(bowl(), 1, effort=0.01)
    for options, message in [
        ({}, "examples must"),
        ({"examples": 9}, r"risks in \[0, 1\]"),
        ({"delta": 5}, "between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            plain.risk_bound(1, **options)


def test_the_manuals_bayes_factor_is_right():
    page = (Path(__file__).parents[2] / "book/manual/posteriors.md").read_text("utf-8")
    quick = SimpleNamespace(
        Landscape=rb.Landscape, risk_entropy=partial(rb.risk_entropy, effort=0.1)
    )
    names = {"rb": quick, "torch": torch}
    exec(re.findall(r"(?s)```python\n(.*?)```", page)[-1], names)
    assert names["parabola"].trusted and names["line"].trusted
    exact = names["exact_parabola"] - names["exact_line"]
    assert abs(names["log_factor"] - exact) < 4 * names["error"] < 0.3
