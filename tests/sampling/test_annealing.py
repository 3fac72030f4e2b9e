import random
import warnings

import numpy as np
import pytest
import torch
from estimates import assert_matches
from scipy import integrate, stats

import riskbook_lib as rb
from riskbook_lib.sampling.moves import kernels

QUICK = 0.02  # effort, where accuracy is beside the point


def within_four_errors(draws, mean, deviation):
    return abs(float(draws.mean()) - mean) < 4 * deviation / draws.numel() ** 0.5


@pytest.mark.parametrize("kernel", ["metropolis", "pcn", "hmc"])
def test_each_kernel_finds_log_z(bowl, kernel):
    curve = rb.risk_entropy(bowl, 10, effort=0.1, kernel=kernel)
    assert_matches(curve.log_partition(10), -1.5 * np.log(11), 0.06)


def test_a_broken_sampler_fails_that_test(bowl, monkeypatch):
    monkeypatch.setattr(kernels, "gaussian_cost", lambda old, new: 0 * old[:, 0])
    with pytest.raises(AssertionError):
        test_each_kernel_finds_log_z(bowl, "metropolis")


def test_float32_on_each_device(device):
    landscape = rb.Landscape(
        lambda w: w.square().sum(1) / 2, 50, device=device, dtype=torch.float32
    )
    curve = rb.risk_entropy(landscape, 10, effort=0.3)
    assert_matches(curve.log_partition(10), -25 * np.log(11), 0.3)
    draws = rb.sample(landscape, 1, effort=0.1)
    assert (draws.dtype, draws.device.type) == (torch.float32, device.type)
    assert within_four_errors(draws**2, 0.5, 0.5**0.5)


def test_two_wells_are_weighed_across_their_barrier():
    def height(w):
        return (w + 1) ** 2 * (w - 1) ** 4

    def mass(low, high):
        well = np.sign(low + high)
        return integrate.quad(
            lambda w: np.exp(-300 * height(w)), low, high, points=[well]
        )[0]

    left, right = mass(-1.5, 0), mass(0, 1.5)
    landscape = rb.Landscape(lambda w: height(w[:, 0]), 1, bounds=(-1.5, 1.5))
    curve = rb.risk_entropy(landscape, 300, effort=0.15)
    assert_matches(curve.log_partition(300), np.log((left + right) / 3), 0.03)
    share = left / (left + right)
    on_left = (rb.sample(landscape, 300, effort=0.15) < 0).double()
    assert within_four_errors(on_left, share, (share * (1 - share)) ** 0.5)


def test_best_known_carries_the_run_through_a_first_order_transition():
    def risk(w):  # a flat pit in a flat plain
        return (w.square().sum(1) > 0.1**2).double()

    pit = stats.chi2.cdf(0.1**2, 5)
    curve = rb.risk_entropy(rb.Landscape(risk, 5), 25, effort=0.2, best_known=0.0)
    beta = np.array([10, 25])
    exact = np.log(pit + (1 - pit) * np.exp(-beta))
    assert_matches(curve.log_partition(beta), exact, 0.3)


@pytest.mark.parametrize("level", [0.0, 0.3, -2.0])
def test_a_constant_risk(level):
    landscape = rb.Landscape(lambda w: torch.full_like(w[:, 0], level), 2)
    curve = rb.risk_entropy(landscape, 1e6, effort=QUICK)
    assert curve.beta_trusted == 1e6
    assert curve.log_partition(1e6).value == pytest.approx(-1e6 * level)
    assert curve.log_partition(1e6).trusted
    assert curve.boltzmann_risk(7).value == level
    assert curve.learning_coefficient(7).value == 0
    assert curve.log_mass(level).value == pytest.approx(0, abs=1e-12)
    assert not curve.entropy(level).trusted


def test_the_seed_alone_fixes_the_result(device):
    landscape = rb.Landscape(
        lambda w: w.square().sum(1), 2, device=device, dtype=torch.float32
    )

    def run(seed):
        curve = rb.risk_entropy(landscape, 2, seed=seed, effort=QUICK)
        return curve.log_partition(2).value

    def global_state():
        legacy = np.random.get_state()  # noqa: NPY002
        cuda = [state.tolist() for state in torch.cuda.get_rng_state_all()]
        own = torch.get_rng_state().tolist()
        return own, cuda, legacy[1].tolist(), legacy[2], random.getstate()

    before = global_state()
    first = run(3)
    assert global_state() == before
    torch.rand(1)
    assert run(3) == first != run(4)


@pytest.mark.parametrize("kernel", ["auto", "metropolis", "pcn"])
def test_every_tensor_is_made_on_the_landscapes_device(kernel):
    def run():
        landscape = rb.Landscape(lambda w: w.sum(1) ** 2, 2, bounds=(-1, 2))
        options = {"effort": QUICK, "kernel": kernel}
        curve = rb.risk_entropy(landscape, 3, best_known=[0, 0], **options)
        return curve.log_partition(3).value, rb.sample(landscape, 1, **options).tolist()

    expected = run()
    torch.set_default_device("meta")
    try:
        assert run() == expected
    finally:
        torch.set_default_device(None)


def test_sample_observes_the_same_draws(bowl):
    draws = rb.sample(bowl, 3, effort=0.1)
    assert draws.shape[1] == 3
    assert within_four_errors(draws**2, 1 / 4, 2**0.5 / 4)
    norms = rb.sample(bowl, 3, effort=0.1, observe=lambda w: w.norm(dim=1))
    assert torch.equal(norms, draws.norm(dim=1))


def test_sample_at_beta_zero_is_the_prior(bowl):
    assert stats.kstest(rb.sample(bowl, 0).flatten(), "norm").pvalue > 1e-4


def test_sample_at_beta_infinity_is_the_prior_on_zero_risk():
    landscape = rb.Landscape(lambda w: (w < 1).double().mean(1), 3)
    draws = rb.sample(landscape, np.inf, effort=0.1)
    assert draws.min() >= 1
    exact = stats.truncnorm(1, np.inf)
    assert within_four_errors(draws, exact.mean(), exact.std())


def test_beta_infinity_needs_a_zero_risk():
    landscape = rb.Landscape(lambda w: torch.ones_like(w[:, 0]), 1)
    with pytest.raises(ValueError, match="stopped at a mean risk of 1"):
        rb.sample(landscape, np.inf, effort=QUICK)


def test_sample_warns_of_frozen_chains(bowl, monkeypatch):
    monkeypatch.setattr(kernels, "accept", lambda ratio, generator: ratio != ratio)
    with pytest.warns(RuntimeWarning, match="chains froze") as caught:
        rb.sample(bowl, 0.1, effort=QUICK)
    assert caught[0].filename == __file__


def test_the_progress_bar_wipes_itself_and_can_be_hidden(bowl, capsys, monkeypatch):
    monkeypatch.delenv("RISKBOOK_PROGRESS", raising=False)
    rb.risk_entropy(bowl, 1, effort=QUICK)
    out, err = capsys.readouterr()
    assert not out
    assert "cooling" in err and "heating" in err
    assert "\n" not in err and not err.split("\r")[-2].strip()
    monkeypatch.setenv("RISKBOOK_PROGRESS", "0")
    rb.risk_entropy(bowl, 1, effort=QUICK)
    assert capsys.readouterr() == ("", "")


def test_numpy_numbers_are_numbers(bowl):
    with warnings.catch_warnings(action="error"):
        curve = rb.risk_entropy(
            bowl, np.float32(1), seed=np.int64(1), effort=np.float64(QUICK)
        )
    assert curve.info["seed"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"beta_max": bad}, "beta_max must be") for bad in (0, -1, np.inf, np.nan, "9")]
    + [({"effort": bad}, "effort must be") for bad in (0, np.inf, np.nan, None)]
    + [({"seed": bad}, "seed must be") for bad in (-1, 0.5, None)]
    + [({"chains": bad}, "chains must be") for bad in (0, 1, 2.5, "4", 2**40)]
    + [
        ({"kernel": "nuts"}, "Choose from: auto, metropolis, pcn, hmc"),
        ({"best_known": [0, 0]}, "best_known must be a finite number, or 3"),
        ({"best_known": "origin"}, "best_known must be a finite number, or 3"),
    ],
)
def test_bad_arguments(bowl, options, message):
    with pytest.raises(ValueError, match=message):
        rb.risk_entropy(bowl, **{"beta_max": 1} | options)


def test_bad_arguments_to_sample(bowl):
    with pytest.raises(ValueError, match="beta must be zero or more"):
        rb.sample(bowl, np.nan)
    with pytest.raises(TypeError, match="observe must be a function"):
        rb.sample(bowl, 1, observe="risk")
    with pytest.raises(TypeError, match="Wrap a risk function in Landscape"):
        rb.sample(lambda w: w.sum(1), 1)
