import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import riskbook_lib as rb
from riskbook_lib.publishing import (
    band,
    dots,
    margin_of_error,
    mean_with_error,
    mostly_trusted,
    plus_minus,
    variance_interval,
)
from riskbook_lib.sampling.estimates.estimate import Estimate

CHANCE = 2 * stats.norm.sf(4)


def test_text_gives_the_error_and_any_doubt():
    assert plus_minus(Estimate(-1.234, 0.05, True), 2) == "−1.23 ± 0.05"
    assert plus_minus(Estimate(0.5, 0.1, False), 1) == "0.5 ± 0.1 (not trusted)"
    assert plus_minus(Estimate(np.nan, np.nan, False)) == "out of reach"


def test_dots_are_open_where_they_are_not_trusted():
    fig, ax = plt.subplots()
    dots(ax, [1, 2], [Estimate(3, 1, True), Estimate(4, 1, False)], "a", marker="o")
    assert ax.lines[-1].get_xydata().tolist() == [[2, 4]]
    assert ax.lines[-1].get_markerfacecolor() == "white"
    plt.close(fig)


def test_a_mean_is_trusted_if_four_runs_in_five_are():
    assert mostly_trusted([1, 1, 1, 1, 0]) and not mostly_trusted([1, 1, 1, 0])


def test_the_interval_covers_a_variance_under_noise():
    rng = np.random.default_rng(0)
    values = rng.normal(scale=np.sqrt(4 + 1), size=(10, 400))
    low, high = variance_interval(values, np.ones_like(values), rng)
    assert ((low < 4) & (high > 4)).mean() > 0.95 - 4 * np.sqrt(0.95 * 0.05 / 400)
    assert np.median(high) < 16 and np.median(low) < 1


def test_a_band_leaves_untrusted_points_off_its_line():
    fig, ax = plt.subplots()
    trusted = np.array([True, True, False])
    band(ax, np.arange(3), Estimate(np.ones(3), np.ones(3), trusted), "red", "name")
    line, circles = ax.lines
    assert np.isnan(line.get_ydata()).tolist() == [False, False, True]
    assert circles.get_xdata().tolist() == [2]
    assert ax.get_legend_handles_labels()[1] == ["name"]
    plt.close(fig)


@pytest.mark.parametrize(("count", "comparisons"), [(4, 1), (8, 1), (4, 5)])
def test_chance_exceeds_a_margin_as_rarely_as_four_sigma(count, comparisons):
    trials = 1_000_000
    values = np.random.default_rng(0).standard_normal((count, comparisons, trials))
    errors = values.std(0, ddof=1) / np.sqrt(count)
    scores = abs(values.mean(0) / errors).max(0)
    expected = CHANCE * trials
    misses = (scores > margin_of_error(np.ones(comparisons), count)[0]).sum()
    assert abs(misses - expected) < 4 * np.sqrt(expected)
    assert (scores > 4).sum() > 50 * expected


def test_a_margin_takes_back_an_estimates_widening():
    stderr = 0.1 * stats.t.isf(stats.norm.sf(2), 7) / 2
    margin = margin_of_error(Estimate(0.0, stderr, True), 8, comparisons=3)
    assert margin == pytest.approx(0.1 * stats.t.isf(CHANCE / 6, 7))


def test_a_curves_margin_counts_its_groups_and_not_its_chains():
    landscape = rb.Landscape(lambda w: w.square().sum(1), 2, device="cpu")
    curve = rb.risk_entropy(landscape, 0.1, effort=0.05, chains=64)
    estimate = curve.log_partition(0.1)
    assert margin_of_error(estimate, curve) == margin_of_error(estimate, 16)


def test_a_margin_needs_values_to_measure_the_error_from():
    assert np.isnan(margin_of_error(1.0, 1))
    with pytest.raises(ValueError, match="must be 1 or more"):
        margin_of_error(1.0, 8, comparisons=0)


def test_two_errors_of_a_mean_of_three_values_cover_95_percent():
    values = np.random.default_rng(0).normal(size=(3, 40_000))
    mean = mean_with_error(values, axis=0)
    covered = np.mean(abs(mean.value) < 2 * mean.stderr)
    assert covered == pytest.approx(0.9545, abs=4 * np.sqrt(0.9545 * 0.0455 / 40_000))
    assert plus_minus(mean_with_error([1.0, 1.0]), 1) == "1.0 ± 0.0"
    assert mean_with_error([3.0]) == pytest.approx((3, np.nan), nan_ok=True)
