"""The local learning coefficient and its moves, against exact answers."""

import copy
import math

import numpy as np
import pytest
import torch
from estimates import assert_matches
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks import local
from riskbook_lib.networks.model import scoring
from riskbook_lib.networks.samplers import choice, kronecker
from riskbook_lib.sampling.likelihood import Boltzmann
from riskbook_lib.sampling.moves import kernels
from riskbook_lib.sampling.run.plan import Settings
from riskbook_lib.sampling.run.stages import Stage
from riskbook_lib.theory import rlct

BETA, CHAINS = 6.0, 3000
X = torch.randn(24, 2, generator=torch.Generator().manual_seed(0))
Y = ((X.sum(1) > 0) ^ (torch.arange(24) % 5 == 0)).long()


@pytest.fixture(autouse=True)
def quiet_and_seeded(monkeypatch):
    monkeypatch.setenv("RISKBOOK_PROGRESS", "0")
    torch.manual_seed(0)


def risk_by_hand(w):
    first, second = w.view(-1, 2, 2, 2).unbind(1)
    scores = torch.tanh(X @ first.mT) @ second.mT
    return ((scores[..., 0] - scores[..., 1]) * (2 * Y - 1)).exp().log1p().mean(1)


def drift(likelihood):
    """The largest shift, in standard errors, of chains that start in equilibrium."""
    model = nn.Sequential(nn.Linear(2, 2, False), nn.Tanh(), nn.Linear(2, 2, False))
    centre = nn.utils.parameters_to_vector(model.parameters()).detach()
    z = torch.randn(80_000, 8)
    risks = risk_by_hand(centre + z)
    z = z[torch.rand(len(z)) < (-BETA * (risks - risks.min())).exp()]
    start, reference = z[:CHAINS], z[CHAINS:]
    assert len(reference) > 2 * CHAINS
    prior = rb.Prior(1.0, local=True)
    target = rb.NetworkLandscape(
        model, X, Y, loss="cross-entropy", prior=prior, device="cpu"
    )
    chosen = choice.kronecker(target.target.scorer, Settings(0, 1.0, chains=CHAINS))
    with torch.no_grad():
        chains = chosen.chains(target.target, CHAINS, torch.Generator().manual_seed(1))
        for _ in range(2):  # so that the axes have turned twice
            chains.sweep(kronecker.BurnIn(BETA, new_axes=True), record=False)
            before = chains.position()
            chains.end_stage()
            torch.testing.assert_close(chains.position(), before)
        chains.restart(start)
        for _ in range(4):
            chains.steps["kernel"].size = 0.9  # long, so that the test has work to do
            chains.sweep(likelihood, record=True)
    end = chains.position()
    assert ((end - start).norm(dim=1) > 0.1).float().mean() > 0.8
    torch.testing.assert_close(chains.risks, risk_by_hand(centre + end))
    ours, theirs = (
        torch.cat([risk_by_hand(centre + each)[:, None], each, each**2], 1)
        for each in (end, reference)
    )
    error = (ours.var(0) / len(ours) + theirs.var(0) / len(theirs)).sqrt()
    return ((ours.mean(0) - theirs.mean(0)) / error).abs().max()


def test_the_moves_leave_the_distribution_invariant():
    assert drift(Boltzmann(BETA)) < 4


def test_moves_that_forget_their_work_do_not(monkeypatch):
    def careless(*arguments, leapfrog=kernels.leapfrog):
        blocks, work = leapfrog(*arguments)
        return blocks, 0 * work

    monkeypatch.setattr(kernels, "leapfrog", careless)
    assert drift(Boltzmann(BETA)) > 4


def test_nor_do_those_of_burn_in():
    assert drift(kronecker.BurnIn(BETA, forgiven=1.0)) > 4


def regression(inputs=12, outputs=5, count=60, condition=1e4):
    """A linear model at its optimum, on inputs that are correlated."""
    turn = torch.linalg.qr(torch.randn(inputs, inputs))[0]
    scales = torch.logspace(1, 1 - math.log10(condition) / 2, inputs)
    x, model = torch.randn(count, inputs) * scales @ turn, nn.Linear(inputs, outputs)
    return model, x, model(x).detach()


def gaussian_answer(model, x, y, beta, localization=100.0):
    x = torch.cat([x, torch.ones(len(x), 1)], 1).double()
    weights = torch.cat([model.weight, model.bias[:, None]], 1).detach().double()
    curvatures, axes = torch.linalg.eigh(2 * beta * x.T @ x / len(x))
    forces = 2 * beta * (weights @ x.T - y.T) @ x @ axes / len(x)
    variances = 1 / (curvatures + localization)
    means = -forces * variances
    return float((forces * means + curvatures * (means**2 + variances) / 2).sum())


def measure(model, x, y, **options):
    options = {"loss": "squared-error", "device": "cpu"} | options
    return rb.local_learning_coefficient(model, x, y, **options)


@pytest.mark.parametrize(
    ("n_beta", "localization"), [(None, 100.0), (300.0, 3.0), (1e6, 100.0)]
)
def test_a_linear_model_matches_its_gaussian(n_beta, localization):
    problem = regression()
    exact = gaussian_answer(*problem, n_beta or 60 / math.log(60), localization)
    found = measure(*problem, n_beta=n_beta, localization=localization)
    assert_matches(found, exact, largest_error=0.03 * exact)


def test_chains_that_run_in_turn_on_chunks_of_the_examples(monkeypatch):
    monkeypatch.setattr(scoring, "_SMALL", 0)
    monkeypatch.setattr(scoring, "chunk_size", lambda *_: 40)
    monkeypatch.setattr(kronecker, "_MOST_AXES", 8)
    problem = regression(condition=10)
    exact = gaussian_answer(*problem, 100.0)
    assert_matches(measure(*problem, n_beta=100.0, effort=0.6), exact, 0.05 * exact)


def test_a_singular_network_reads_less_than_half_its_weights():
    model = nn.Sequential(nn.Linear(30, 20, False), nn.Linear(20, 24, False))
    for layer in model:
        nn.init.eye_(layer.weight).data[2:] = 0
    x = math.sqrt(30) * torch.eye(30)
    found = measure(model, x, model(x).detach(), n_beta=1e7, effort=0.6)
    exact = rlct.reduced_rank(30, 24, 20, 2)[0]
    assert abs(found.value - exact) < 4 * found.stderr < 0.1 * exact


def test_a_negative_value_is_returned_and_explained():
    model, x, y = regression()
    found = measure(model, x, y + 2, n_beta=100.0, effort=0.6)
    exact = gaussian_answer(model, x, y + 2, 100.0)
    assert abs(found.value - exact) < 4 * found.stderr < -0.05 * exact
    assert not found.trusted and "not at a minimum" in found.reason


def test_every_parameter_is_sampled_unless_frozen_and_the_model_is_untouched():
    model = nn.Sequential(nn.Linear(3, 6).requires_grad_(False), nn.LayerNorm(6))
    x, before = torch.randn(50, 3), copy.deepcopy(model.state_dict())
    with torch.inference_mode():
        found = measure(model, x, model(x), n_beta=1e4, localization=1.0, effort=0.6)
    assert_matches(found, 12 / 2, largest_error=0.4)  # each gain and shift counts
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and all(p.grad is None for p in model.parameters())


def test_the_seed_fixes_the_result():
    problem = regression(2, 1)
    first, again, other = (measure(*problem, effort=0.1, seed=s) for s in (1, 1, 2))
    assert first.value == again.value != other.value


def test_chains_with_steps_too_short_to_settle_are_not_trusted(monkeypatch):
    monkeypatch.setattr(kronecker, "_LONGEST", 0.005)
    problem = regression()
    found = measure(*problem, effort=0.6)
    assert found.value < 0.7 * gaussian_answer(*problem, 60 / math.log(60))
    assert not found.trusted and "drifts" in found.reason


@pytest.mark.parametrize(
    ("name", "word"), [("risk", "The loss"), ("spread", "The distance")]
)
@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda a: a + np.linspace(0, 3, 60)[:, None], id="drift"),
        pytest.param(lambda a: a + [0, 0, 0, 4], id="one chain apart"),
        pytest.param(lambda a: np.where([1, 0, 0, 0], 10, a), id="one chain stuck"),
    ],
)
def test_each_check(name, word, spoil):
    def read(records):
        return local._read([Stage(1.0, False, np.arange(4), 0.8, records)], 0.0)

    risk, spread = np.random.default_rng(0).normal(10, 1, (2, 60, 4))
    records = {"risk": risk, "spread": spread}
    assert read(records).trusted
    found = read(records | {name: spoil(records[name])})
    assert not found.trusted and found.reason.startswith(word)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_beta": 0}, "n_beta must be a positive"),
        ({"n_beta": math.inf}, "n_beta must be a positive"),
        ({"localization": None}, "localization must be a positive"),
        ({"effort": -1}, "effort must be"),
        ({"loss": "zero-one"}, "no gradient"),
        ({"n_beta": 1e9}, r"model.double\(\)"),
        ({"x": X[:1], "y": Y[:1]}, "two examples"),
        ({"model": nn.Linear(2, 2).requires_grad_(False)}, "requires_grad"),
        ({"model": len}, "nn.Module"),
        ({"loss": lambda o, y: o[:, 0] / y, "y": torch.arange(24) != 20}, "infinite"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"model": nn.Linear(2, 2), "x": X, "y": Y, "device": "cpu"} | change
    with pytest.raises((TypeError, ValueError), match=message):
        rb.local_learning_coefficient(**arguments)
