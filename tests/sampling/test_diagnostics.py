"""Each check must fire on its own fault, with as few chains as a network has."""

from dataclasses import replace

import numpy as np
import pytest
from estimates import assert_matches
from scipy.signal import lfilter

import riskbook_lib as rb
from riskbook_lib.sampling.run.stages import Stage

BETAS = np.arange(8.0)
EXACT = BETAS[-1] ** 2 / 2  # log Z


def changed(stage, **records):
    return replace(stage, records=stage.records | records)


def four_chains(seed=0, correlation=0.9, betas=BETAS):
    """Stages for a risk that is N(0, 1) under the prior, and so N(-β, 1) at β."""
    rng = np.random.default_rng(seed)
    stages = []
    for heating in (False, True):
        for beta in betas:
            noise = rng.normal(size=(500, 4)) * (1 - correlation**2) ** 0.5
            risks = lfilter([1], [1, -correlation], noise, axis=0)[200:] - beta
            groups = np.arange(4) + 4 * heating
            stages.append(Stage(beta, heating, groups, 0.5, {"risk": risks}))
    return stages


def spoilt(change):
    stages = [change(stage) if stage.beta >= 5 else stage for stage in four_chains()]
    return rb.Curve(stages, {})


def test_error_bars_count_autocorrelation():
    runs = [rb.Curve(four_chains(seed), {}).log_partition(7) for seed in range(40)]
    errors = np.array([(run.value - EXACT) / run.stderr for run in runs])
    assert sum(run.trusted for run in runs) >= 36
    # Errors that took the records to be independent would give about 4.
    assert 0.45 < errors.std() < 1.3


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda s: replace(s, acceptance=0.001), "chains froze"),
        (lambda s: changed(s, risk=s.risks + [-2, -2, 2, 2]), "chains disagree"),
        (lambda s: changed(s, risk=s.risks - 3 * s.heating), "Cooling and heating"),
    ],
)
def test_a_fault_spoils_the_colder_temperatures_only(change, reason):
    curve = spoilt(change)
    assert 2 <= curve.beta_trusted <= 4
    assert curve.boltzmann_risk(1).trusted
    assert curve.entropy(-1).trusted
    for estimate in (curve.log_partition(7), curve.log_mass(-7), curve.entropy(-7)):
        assert not estimate.trusted
        assert reason in estimate.reason


def test_trusted_answers_owe_nothing_to_the_spoilt_stages():
    curve = spoilt(lambda s: changed(s, risk=s.risks + 3 * s.heating))
    sound = rb.Curve([s for s in four_chains() if s.beta <= curve.beta_trusted], {})
    for name, point in [("boltzmann_risk", 1), ("log_mass", -1), ("entropy", 0)]:
        estimate = getattr(curve, name)(point)
        assert estimate.trusted
        assert vars(estimate) == vars(getattr(sound, name)(point))


def test_temperatures_must_overlap():
    curve = rb.Curve(four_chains(correlation=0, betas=[0.0, 1.0, 2.0, 12.0]), {})
    assert curve.beta_trusted == 2
    assert "too few samples span the jump" in curve.log_partition(12).reason


def test_a_gap_too_small_to_fail_still_widens_the_error():
    def error(shift):
        stages = [changed(s, risk=s.risks + shift * s.heating) for s in four_chains()]
        return rb.Curve(stages, {}).log_partition(7).stderr

    assert error(0.4) > 0.4 * 7 / 2 * 0.8 > 3 * error(0)


def test_a_basin_that_cooling_misses_is_reported(trapped_curve):
    assert trapped_curve.beta_trusted < 50
    assert "Cooling and heating disagree" in trapped_curve.log_partition(200).reason


def test_held_out_risk_may_be_scored_unevenly():
    def scored(stage):
        holdout = 2 * stage.risks + 1
        if stage.beta % 2:
            holdout[np.arange(len(holdout)) % 10 > 0] = np.nan
        return changed(stage, holdout=holdout)

    curve = rb.Curve([scored(stage) for stage in four_chains(correlation=0)], {})
    beta = np.array([0, 1, 3.5, 7])
    assert_matches(curve.holdout_risk(beta), 1 - 2 * beta, 0.2)
