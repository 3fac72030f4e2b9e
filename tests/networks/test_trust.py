"""A network's result is right, or untrusted, or its checkpoint is refused."""

import shutil
from pathlib import Path

import pinned_runs
import pytest
import torch
from estimates import assert_matches
from exact_networks import Truth, exact_landscape
from long_runs import interrupted
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks.samplers.layerwise import basis
from riskbook_lib.sampling import memory

GENERATOR = torch.Generator()


def test_a_flat_spectrum_gets_all_its_directions():
    found = rb.risk_entropy(exact_landscape("1,000 examples"), 200).boltzmann_risk(200)
    assert_matches(found, Truth(1000).boltzmann_risk(200), 0.01)


def test_a_steep_spectrum_does_not():
    x = torch.randn(1, 600, 500, generator=GENERATOR.manual_seed(0))
    assert basis.principal_patterns(x)[1] > 128
    assert basis.principal_patterns(x / torch.arange(1, 501))[1] < 10


@pytest.mark.parametrize("leaked", [True, False])
def test_a_bound_that_the_held_out_risk_refutes_is_not_trusted(leaked):
    """A feature that is the label on the scored examples alone stands for any leak."""
    y = torch.arange(440) % 2
    x = torch.randn(440, 2, generator=GENERATOR.manual_seed(0)) / 10
    x[:, 0] += (2 * y - 1) * torch.tensor([1] * 40 + [not leaked] * 400)
    landscape = rb.NetworkLandscape(
        nn.Linear(2, 2), x[:40], y[:40], holdout=(x[40:], y[40:]), device="cpu"
    )
    from_curve = rb.risk_entropy(landscape, 40, effort=0.2).risk_bound(10)
    assert from_curve.trusted != leaked
    for bound in from_curve, rb.version_space(landscape).risk_bound():
        assert ("held-out risk is clearly above" in str(bound.reason)) == leaked
        assert not (leaked and bound.trusted)


@pytest.mark.parametrize("seen_others", [False, True])
def test_a_bound_is_untrusted_if_a_batchnorm_learnt_the_scored_inputs(seen_others):
    torch.manual_seed(0)
    model = nn.Sequential(nn.BatchNorm1d(3, affine=False), nn.Linear(3, 2))
    if seen_others:
        model(torch.randn(50, 3))
    x = torch.randn(8, 3)
    landscape = rb.NetworkLandscape(model, x, (x[:, 0] > 0).long(), device="cpu")
    curve, space = rb.risk_entropy(landscape, 3), rb.version_space(landscape)
    for bound in (curve.risk_bound(3), space.risk_bound()):
        assert bound.trusted if seen_others else "BatchNorm" in bound.reason


@pytest.mark.parametrize("kernel", ["auto", "pcn"])
def test_a_checkpoint_refuses_the_same_examples_in_another_order(kernel, tmp_path):
    x, y = torch.eye(6), torch.arange(6) % 2

    def run(rows):
        landscape = rb.NetworkLandscape(nn.Linear(6, 2), x[rows], y[rows], device="cpu")
        rb.risk_entropy(landscape, 3, effort=0.1, kernel=kernel, checkpoint=path)

    path = tmp_path / "run.npz"
    with interrupted(lambda stages: len(stages) == 2):
        run([0, 1, 2, 3, 4, 5])
    with pytest.raises(ValueError, match="examples_digest was"):
        run([2, 1, 0, 3, 4, 5])


@pytest.mark.parametrize("version", [1, 2])
def test_so_does_an_earlier_one_that_has_no_digest(version, tmp_path):
    file = Path(__file__).parents[1] / f"release/checkpoints-{version}/layerwise.npz"
    make, options, _ = pinned_runs.RUNS["layerwise"]
    scorer = (own := make()).target.scorer
    x, y = scorer.examples
    other = rb.NetworkLandscape(
        own.original, x.flip(0), y.flip(0), holdout=tuple(scorer.holdout), device="cpu"
    )
    with pytest.raises(ValueError, match="its chains now have other risks"):
        rb.risk_entropy(other, **options, checkpoint=shutil.copy(file, tmp_path))


def test_the_local_coefficients_axes_count_towards_its_memory(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 2e8)
    thin = nn.Sequential(nn.Linear(2048, 2), nn.Linear(2, 2048))
    with pytest.raises(ValueError, match="would need about"):
        rb.local_learning_coefficient(thin, torch.ones(4, 2048), torch.arange(4))
