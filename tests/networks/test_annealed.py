import pytest
from tiny_networks import landscape, prior_risks

from riskbook_lib.networks import annealed
from riskbook_lib.networks.samplers.layerwise.likelihoods import Annealed
from riskbook_lib.sampling.likelihood import Boltzmann


def miss(m):
    """How far the chains' mean risk lies from brute force's, in standard errors."""
    risks = prior_risks(landscape("wide"))[0]
    exact = (risks * (1 - risks) ** m).sum() / ((1 - risks) ** m).sum()
    found = annealed.annealed_risks(landscape("wide"), [m], chains=150, sweeps=3)
    means = found[0].mean(0)
    return float((means.mean() - exact) / means.std() * len(means) ** 0.5)


def test_the_chains_find_the_annealed_risk():
    assert abs(miss(3.0)) < 4


def test_chains_that_use_the_boltzmann_factor_fail(monkeypatch):
    monkeypatch.setattr(Annealed, "log_factor", Boltzmann.log_factor)
    assert abs(miss(3.0)) > 4


def test_a_smooth_loss_is_refused():
    with pytest.raises(ValueError, match="not zero-one.*annealed_risk"):
        annealed.annealed_risks(
            landscape("wide", "cross-entropy"), [1], chains=2, sweeps=1
        )
