"""Regions that a risk forbids, by +inf or by a huge penalty."""

import math

import numpy as np
import pytest
import torch
from estimates import assert_matches
from long_runs import (
    RunsEachTaskTwice,
    assert_same_samples,
    in_populations,
    interrupted,
)
from scipy import stats

import riskbook_lib as rb
from riskbook_lib.sampling import forbidden
from riskbook_lib.sampling.run import checkpoint

QUICK = {"beta_max": 3, "effort": 0.05}


def bowl(w):
    return w.square().sum(1) / 2


def quarter(penalty=math.inf, stiffness=1.0, kind=rb.Landscape, **options):
    """A bowl on the positive quadrant, so Z(β) = 1 / (4 + 4β)."""
    return kind(
        lambda w: (stiffness * bowl(w)).where((w > 0).all(1), penalty), 2, **options
    )


def assert_is_a_quarter(curve):
    assert_matches(curve.log_partition([0.5, 3]), -np.log([6, 16]), 0.06)


@pytest.fixture(scope="module")
def curve():
    return rb.risk_entropy(quarter(), **QUICK)


def test_the_mass_of_a_forbidden_region_is_counted(curve):
    assert_is_a_quarter(curve)
    assert_matches(curve.boltzmann_risk(3), 1 / 4, 0.02)
    assert_matches(curve.log_mass([1, 1e300]), np.log([1 - 1 / np.e, 1]) - np.log(4), 1)
    assert_matches(curve.entropy(0.5), -0.5 - np.log(4), 0.15)
    assert curve.log_partition(0).value == curve.log_mass(np.inf).value == 0
    assert "forbidden region" in curve.boltzmann_risk(0).reason
    with pytest.raises(ValueError, match="to inf"):
        curve.annealed_risk(1)


def test_a_run_that_forgot_the_count_would_fail(monkeypatch):
    redraw = forbidden.redraw
    monkeypatch.setattr(forbidden, "redraw", lambda *given: (1, redraw(*given)[1]))
    with pytest.raises(AssertionError):
        assert_is_a_quarter(rb.risk_entropy(quarter(), **QUICK))


@pytest.mark.parametrize("penalty", [1e10, 1e100, 1e300])
def test_a_huge_penalty_gives_the_same_answer_at_the_same_cost(curve, penalty):
    other = rb.risk_entropy(quarter(penalty), **QUICK)
    assert np.array_equal(other.betas, curve.betas)
    assert vars(other.log_partition(3)) == vars(curve.log_partition(3))
    assert "forbidden" in other.log_mass(penalty).reason
    assert "forbidden" in other.log_partition(1 / penalty).reason


def test_a_penalty_that_has_weight_at_beta_max_is_annealed():
    curve = rb.risk_entropy(quarter(1e10), 1e-10, effort=0.05)
    assert_matches(curve.log_partition(1e-10), np.log(1 / 4 + 3 / 4 / np.e), 0.03)


def test_a_risk_that_is_merely_large_is_no_penalty():
    landscape = rb.Landscape(lambda w: 1e40 * bowl(w), 2)
    curve = rb.risk_entropy(landscape, 3e-40, effort=0.05)
    assert_matches(curve.log_partition(3e-40), -np.log(4), 0.05)
    assert_matches(curve.boltzmann_risk(0), 1e40, 1e39)


@pytest.mark.parametrize(
    ("steepness", "dtype"), [(1e300, torch.float64), (1e30, torch.float32)]
)
def test_a_graded_penalty(steepness, dtype):
    def risk(w):
        return bowl(w) + steepness * (-w).relu().square().sum(1)

    curve = rb.risk_entropy(rb.Landscape(risk, 2, dtype=dtype), **QUICK)
    assert_is_a_quarter(curve)
    assert len(curve.betas) < 10


@pytest.mark.parametrize("kernel", ["hmc", "metropolis"])
def test_other_kernels(kernel):
    assert_is_a_quarter(rb.risk_entropy(quarter(), **QUICK, kernel=kernel))


def test_within_bounds_and_in_numpy():
    def risk(w):
        w = w.numpy()
        return np.where(w.sum(1) < 0, -stats.norm.logpdf(w).sum(1), np.inf)

    curve = rb.risk_entropy(rb.Landscape(risk, 2, bounds=(-8, 8)), 1, effort=0.05)
    assert_matches(curve.log_partition(1), np.log(0.5 / 256), 0.08)


def test_a_minimum_in_a_corner_of_the_allowed_region():
    landscape = rb.Landscape(lambda w: w.sum(1).where((w > 0).all(1), math.inf), 4)
    exact = 4 * (10**2 / 2 + stats.norm.logcdf(-10))
    curve = rb.risk_entropy(landscape, 10, effort=0.05)
    assert_matches(curve.log_partition(10), exact, 0.15)


def test_the_error_of_a_region_alone_is_that_of_its_count():
    landscape = rb.Landscape(lambda w: torch.where(w[:, 0] > 2, 0, math.inf), 1)
    estimate = rb.risk_entropy(landscape, **QUICK).log_partition(3)
    assert_matches(estimate, stats.norm.logcdf(-2), 0.03)


@pytest.mark.parametrize("penalty", [math.inf, 1e300])
def test_a_region_that_only_cooling_meets(penalty):
    landscape = rb.Landscape(lambda w: w[:, 0].where(w[:, 0] > -5, penalty), 1)
    curve = rb.risk_entropy(landscape, 6, effort=0.05)
    assert not any(stage.forbidden for stage in curve._stages)
    assert_matches(curve.log_partition(6), 18 + stats.norm.logcdf(-1), 0.15)


def test_a_promise_of_smoothness_is_ignored():
    with pytest.warns(RuntimeWarning, match="smooth=True is ignored"):
        assert_is_a_quarter(rb.risk_entropy(quarter(smooth=True), **QUICK))


@pytest.mark.parametrize("beta", [0, 3])
def test_draws_are_allowed_and_a_checkpoint_returns_them(beta, tmp_path):
    first, again = (
        rb.sample(quarter(), beta, effort=0.05, checkpoint=tmp_path / "run.npz")
        for _ in range(2)
    )
    assert torch.equal(first, again) and (first > 0).all()
    exact = stats.halfnorm(scale=(1 + beta) ** -0.5)
    assert stats.kstest(first[:, 0], exact.cdf).pvalue > 1e-4


def test_populations_workers_and_stops_change_no_number(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)
    landscape = quarter(1e300, kind=in_populations(rb.Landscape))
    expected = rb.risk_entropy(landscape, **QUICK)
    assert_is_a_quarter(expected)
    options = QUICK | {"checkpoint": tmp_path / "run.npz"}
    for stop in (1, len(expected._stages) - 1):
        with interrupted(lambda stages, stop=stop: len(stages) == stop):
            rb.risk_entropy(landscape, **options, executor=RunsEachTaskTwice())
    assert_same_samples(rb.risk_entropy(landscape, **options), expected)
    with pytest.raises(ValueError, match="another landscape"):
        rb.risk_entropy(quarter(1e300, stiffness=2), **options)


def test_a_penalty_does_not_hide_noise():
    noise = torch.Generator().manual_seed(0)

    def risk(w):
        return torch.rand(len(w), generator=noise).where(w[:, 0] < 0, 1e10)

    with pytest.raises(ValueError, match="two answers"):
        rb.Landscape(risk, 2)


def speck(penalty):
    """Three draws in ten million are allowed."""
    return rb.Landscape(
        lambda w: bowl(w).where(w.norm(dim=1) < 5, penalty), 6, bounds=(-40, 40)
    )


@pytest.mark.parametrize("penalty", [1e6, 1e10, 1e300])
def test_a_run_that_saw_only_a_penalty_is_not_trusted(penalty):
    curve = rb.risk_entropy(speck(penalty), 1, effort=0.01)
    for estimate in curve.log_partition(1), curve.boltzmann_risk(1):
        assert not estimate.trusted and "looks like a penalty" in estimate.reason
    assert not curve.log_mass(penalty).trusted
    with pytest.warns(RuntimeWarning, match="looks like a penalty"):
        rb.sample(speck(penalty), 1, effort=0.01)


def test_too_small_an_allowed_region_is_refused():
    sloping = rb.Landscape(lambda w: 1e300 * (w[:, 0] + 6).relu(), 1)
    for landscape in speck(math.inf), sloping:
        with pytest.raises(ValueError, match="1 in 10,000.*Narrow the prior"):
            rb.risk_entropy(landscape, 1, effort=0.01)


@pytest.mark.parametrize("penalty", [math.inf, 1e10])
def test_best_known_must_be_allowed(penalty):
    with pytest.raises(ValueError, match="at best_known"):
        rb.risk_entropy(quarter(penalty), **QUICK, best_known=-1)


def test_heating_from_best_known():
    assert_is_a_quarter(rb.risk_entropy(quarter(), **QUICK, best_known=0.1))
