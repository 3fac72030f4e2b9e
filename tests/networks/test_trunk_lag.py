"""A network with a trunk is right, or says that its trunk lags."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from exact_networks import Truth, exact_landscape
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks import gibbs
from riskbook_lib.networks.samplers import training
from riskbook_lib.networks.samplers.layerwise import chains, moves
from riskbook_lib.sampling.estimates import diagnostics
from riskbook_lib.sampling.moves.chains import Outcome
from riskbook_lib.sampling.run.stages import Stage


@pytest.fixture
def frozen_trunk(monkeypatch):
    def refused(state, tuning, generator):
        row = tuning.record(tuning.network.now(state))
        return state, Outcome(torch.zeros(len(state.trunk), dtype=bool), observed=row)

    for name in "TRUNK", "JOINT":
        monkeypatch.setattr(moves, name, getattr(moves, name)._replace(apply=refused))


def test_a_small_trunk_is_trusted_and_right_where_beta_is_n():
    curve, truth = rb.risk_entropy(exact_landscape("trunk: 256 weights"), 30), Truth(30)
    for name in ("log_partition", "boltzmann_risk"):
        found = getattr(curve, name)(30)
        assert found.trusted
        assert abs(found.value - getattr(truth, name)(30)) < 4 * found.stderr
    assert curve.log_partition(30).stderr < 0.3
    # The same samples, had no move of the trunk been accepted.
    still = [replace(stage, by_move={"trunk": 0.0}) for stage in curve._stages]
    assert "stood still" in rb.Curve(still, curve.info).log_partition(30).reason


def test_a_curve_whose_trunk_cannot_move_is_not_trusted(frozen_trunk):
    curve = rb.risk_entropy(exact_landscape("trunk: 256 weights"), 30, effort=0.2)
    assert curve.beta_trusted == 0
    assert "stood still" in diagnostics.frozen_trunk_fault(curve._stages[1:3])


def test_nor_are_its_draws(frozen_trunk):
    with pytest.warns(RuntimeWarning, match="may be biased"):
        rb.sample(exact_landscape("trunk: 256 weights"), 1, effort=0.2)


def test_a_small_trunk_has_the_exact_version_space():
    found = rb.version_space(exact_landscape("trunk: 352 weights")).log_mass
    assert abs(found.value - Truth(20).log_version_space) < 4 * found.stderr < 3


def test_chains_that_keep_their_own_values_in_both_runs_are_not_trusted():
    rng = np.random.default_rng(0)
    noise, own = rng.normal(0, 0.5, (2, 16)), rng.normal(0, 3, 16)
    assert gibbs._pooled(noise - 20).trusted
    lagging = gibbs._pooled(noise + own - 20)
    assert not lagging.trusted and "trunk" in lagging.reason
    assert lagging.stderr > own.var() / 3


def stages(shift=0.0, scatter=0.0):
    """One temperature's, with a trunk statistic of unit noise."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, 30, 16)) + scatter * rng.normal(size=(2, 1, 16))
    return [
        Stage(1.0, bool(run), np.arange(16), 1.0, {"trunk": values[run] + run * shift})
        for run in (0, 1)
    ]


@pytest.mark.parametrize(
    ("options", "bracketed", "fault"),
    [
        ({}, False, None),
        ({"shift": 1}, True, "different trunks"),
        ({"scatter": 3}, True, None),
        ({"scatter": 3}, False, "both runs may lag alike"),
    ],
)
def test_the_checks_on_the_trunk(options, bracketed, fault):
    found = diagnostics._trunk_fault(stages(**options), bracketed)
    assert found is None if fault is None else fault in found


def test_training_goes_on_until_it_is_well_below_the_cooled_chains():
    """Parity of six signs, which the shortest descent does not learn."""
    x = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 6)
    model = nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 2))
    scorer = rb.NetworkLandscape(
        model, x, (x.prod(1) > 0).long(), device="cpu"
    ).target.scorer
    generator, scorer.small = torch.Generator().manual_seed(0), False
    with torch.no_grad():
        brief = scorer.risk(training.descend(scorer, scorer.examples, 8, 50, generator))
        cooled = 1.2 * brief
        trained = scorer.risk(training.train(scorer, cooled, generator))
    assert 0 <= trained.mean() <= cooled.mean() / 2 < brief.mean()


def test_a_start_that_is_no_better_than_cooling_is_noted():
    landscape = exact_landscape("trunk: residual")
    poor = torch.randn(landscape.dim, generator=torch.Generator().manual_seed(0))
    for start, bracketed in ((None, True), (poor, False)):
        curve = rb.risk_entropy(landscape, 6, effort=0.1, best_known=start)
        assert all(stage.bracketed for stage in curve._stages) == bracketed


def test_nor_does_a_low_risk_on_a_poor_trunk_bracket_the_run(monkeypatch):
    """The start is trained as usual, but the trunk's statistic is made a mere sign."""
    monkeypatch.setattr(
        chains, "separation", lambda features, _: features[:, 0, 0].sign()
    )
    curve = rb.risk_entropy(exact_landscape("trunk: residual"), 6, effort=0.1)
    assert not all(stage.bracketed for stage in curve._stages)
