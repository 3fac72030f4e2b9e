import numpy as np
import pytest
from scipy.special import logsumexp

import riskbook_lib as rb
from riskbook_lib.sampling.estimates import mbar


def test_the_fit_solves_the_unbinned_equations():
    # Control variates would move log Z off the plain solution.
    bowl = rb.Landscape(lambda w: w.square().sum(1) / 2, 3, smooth=False)
    curve = rb.risk_entropy(bowl, 20, effort=0.1)
    density, stages = curve._density, curve._stages
    sizes = [sum(s.risks.size for s in stages if s.beta == b) for b in density.betas]
    log_z = curve.log_partition(density.betas).value
    energies = np.outer(density.betas, density.ordered)
    log_weight = -logsumexp((np.log(sizes) - log_z)[:, None] - energies, axis=0)
    assert logsumexp(log_weight - energies, axis=1) == pytest.approx(log_z, abs=1e-4)


def test_replicates_solved_together_match_those_solved_alone(bowl_curve, monkeypatch):
    together = bowl_curve._density.heating.log_weight
    monkeypatch.setattr(mbar, "_solve_nearby", lambda *arguments: None)
    alone = mbar.Density(bowl_curve._stages).heating.log_weight
    assert not np.array_equal(together, alone)
    assert together == pytest.approx(alone, abs=1e-5)
