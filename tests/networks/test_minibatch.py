"""The minibatch kernel, against rejection sampling on a network of six weights."""

import pytest
import tiny_networks
import torch
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks.samplers import minibatch
from riskbook_lib.sampling.likelihood import Boltzmann

BETA = 6.0
CHAINS = 4000
X = torch.randn(24, 1, generator=torch.Generator().manual_seed(0))
Y = ((X[:, 0] > 0) ^ (torch.arange(24) % 5 == 0)).long()


@pytest.fixture(autouse=True)
def quiet(monkeypatch):
    monkeypatch.setenv("RISKBOOK_PROGRESS", "0")


def tiny(loss="zero-one", **options):
    model = nn.Sequential(
        nn.Linear(1, 2, bias=False), nn.Tanh(), nn.Linear(2, 2, bias=False)
    )
    prior = rb.Prior(scale=1.0)
    return rb.NetworkLandscape(
        model, X, Y, loss=loss, prior=prior, device="cpu", **options
    )


def risk_by_hand(w, loss="zero-one"):
    scores = torch.tanh(X * w[:, None, :2]) @ w[:, 2:].view(-1, 2, 2).mT
    margin = (scores[..., 1] - scores[..., 0]) * (2 * Y - 1)
    losses = (margin < 0).float() if loss == "zero-one" else (-margin).exp().log1p()
    return losses.mean(1)


def exact_draws(loss):
    generator = torch.Generator().manual_seed(1)
    w = torch.randn(150_000, 6, generator=generator)
    risks = risk_by_hand(w, loss)
    chance = (-BETA * (risks - risks.min())).exp()
    kept = w[torch.rand(len(w), generator=generator) < chance]
    assert len(kept) > 3 * CHAINS
    return kept


def chains_at(start, loss="zero-one"):
    return tiny_networks.chains_at(tiny(loss), start, "minibatch")


def drift(loss):
    """The largest shift, in standard errors, of chains that start in equilibrium."""
    draws = exact_draws(loss)
    start, reference = draws[:CHAINS], draws[CHAINS:]
    chains = chains_at(start, loss)
    for _ in range(6):
        chains.sweep(Boltzmann(BETA), record=True)
    end = chains.position()
    assert (end != start).any(1).float().mean() > 0.9
    torch.testing.assert_close(chains.risks, risk_by_hand(end, loss))

    def statistics(w):
        risks = risk_by_hand(w, loss)[:, None]
        return torch.cat([risks, risks**2, w, w**2], dim=1)

    ours, theirs = statistics(end), statistics(reference)
    error = (ours.var(0) / len(ours) + theirs.var(0) / len(theirs)).sqrt()
    return ((ours.mean(0) - theirs.mean(0)) / error).abs().max()


@pytest.mark.parametrize("loss", ["zero-one", "cross-entropy"])
def test_leaves_the_boltzmann_distribution_invariant(loss):
    assert drift(loss) < 4


@pytest.mark.parametrize("loss", ["zero-one", "cross-entropy"])
@pytest.mark.parametrize(
    "broken",
    [
        pytest.param(lambda beta, first, last: -beta * last, id="as printed"),
        pytest.param(lambda beta, first, last: 0 * last, id="no final test"),
    ],
)
def test_a_wrong_final_test_is_caught(monkeypatch, loss, broken):
    monkeypatch.setattr(minibatch, "_final_log_ratio", broken)
    assert drift(loss) > 4


def test_a_whole_run_matches_brute_force():
    landscape = tiny(holdout=(X, 1 - Y))
    curve = rb.risk_entropy(landscape, BETA, effort=0.4, kernel="minibatch")
    risks = risk_by_hand(exact_draws("zero-one"))
    error = risks.std() / len(risks) ** 0.5
    for estimate, expected in [
        (curve.boltzmann_risk(BETA), risks.mean()),
        (curve.holdout_risk(BETA), 1 - risks.mean()),
    ]:
        assert estimate.trusted
        assert estimate.stderr < 0.01
        assert (
            abs(estimate.value - expected) < 4 * (estimate.stderr**2 + error**2) ** 0.5
        )


def test_the_seed_fixes_the_result():
    def draw(seed, kernel="minibatch"):
        return rb.sample(tiny(), 1.0, seed=seed, effort=0.3, kernel=kernel)

    first = draw(3)
    torch.rand(1)  # the global generator plays no part
    assert torch.equal(first, draw(3))
    assert not torch.equal(first, draw(4))
    assert not torch.equal(first, draw(3, "pcn"))


def test_the_batch_grows_on_cooling_and_shrinks_on_heating():
    chains = chains_at(exact_draws("cross-entropy")[:200], "cross-entropy")
    sizes = []
    for beta in (1.0, 100.0, 1.0):
        for _ in range(10):
            chains.sweep(Boltzmann(beta), record=False)
            chains.end_stage()
        sizes.append(chains.batch_size)
    assert max(sizes[0], sizes[2]) < len(Y) / 2 < sizes[1] <= len(Y)


def test_a_nan_met_on_a_walk_is_reported():
    def partial(outputs, y):
        return (5 - outputs[:, 0].abs()).sqrt()

    chains = chains_at(torch.zeros(CHAINS, 6), partial)
    with pytest.raises(ValueError, match="NaN"):
        chains.sweep(Boltzmann(0.1), record=True)


def test_an_unknown_kernel_is_offered_this_one():
    with pytest.raises(ValueError, match="Choose from: .*minibatch"):
        rb.sample(tiny(), 1.0, kernel="mini-batch")
