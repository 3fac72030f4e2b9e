import numpy as np
import pytest
import torch
from estimates import assert_matches
from scipy import stats

import riskbook_lib as rb


def total(w):
    return w.sum(1)


def test_centre_and_scale():
    centre, scale = np.array([1.0, -3.0]), np.array([0.5, 2.0])
    landscape = rb.Landscape(total, 2, centre=centre, scale=scale)
    curve = rb.risk_entropy(landscape, 1.5, effort=0.1)
    exact = -1.5 * centre.sum() + 1.5**2 * scale @ scale / 2
    assert_matches(curve.log_partition(1.5), exact, 0.06)


def test_bounds():
    low, high = np.array([0.0, -2.0]), np.array([1.0, 3.0])
    landscape = rb.Landscape(total, 2, bounds=(low, high))
    curve = rb.risk_entropy(landscape, 5, effort=0.1, best_known=low)
    exact = np.log((np.exp(-5 * low) - np.exp(-5 * high)) / (5 * (high - low))).sum()
    assert_matches(curve.log_partition(5), exact, 0.08)
    with pytest.raises(ValueError, match="outside the bounds"):
        rb.risk_entropy(landscape, 5, best_known=[2, 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("low", "high"), [(0, 50), (-1, 0), (1000, 1001)])
def test_no_position_puts_a_weight_on_its_bound(low, high, dtype):
    landscape = rb.Landscape(total, 1, bounds=(low, high), dtype=dtype)
    far = torch.tensor([-np.inf, -40, -8.5, 8.5, 40, np.inf, np.nan], dtype=dtype)
    weights = landscape.target.weights(far[:, None])
    assert ((low < weights) & (weights < high)).all()


def test_a_likelihood_that_refuses_a_weight_on_its_bound():
    def risk(w):  # -log(w exp(-5w))
        return -torch.distributions.Exponential(w[:, 0]).log_prob(w.new_tensor(5))

    landscape = rb.Landscape(risk, 1, bounds=(0, 50), dtype=torch.float32)
    curve = rb.risk_entropy(landscape, 1, effort=0.05)
    assert_matches(curve.log_partition(1), -np.log(25 * 50), 0.15)


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_bounds_that_could_be_pairs_are_warned_of_and_read_as_ever(form):
    with pytest.warns(UserWarning, match=r"first weight lies in \(-3, 2\)") as caught:
        landscape = rb.Landscape(total, 2, bounds=form([(-3, 0), (2, 10)]))
    assert caught[0].filename == __file__
    draws = rb.sample(landscape, 0, effort=0.1).numpy()
    ends = np.array([draws.min(0), draws.max(0)])
    assert ends == pytest.approx(np.array([[-3, 0], [2, 10]]), abs=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "bounds",
    [(np.array([-3, 0]), np.array([2, 10])), ([0, 0], [1, 2]), ([0, 1], [1, 2])],
)
def test_bounds_with_one_reading_are_not_warned_of(bounds):
    rb.Landscape(total, 2, bounds=bounds)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_other_pairs_are_refused_with_the_right_form(dim):
    with pytest.raises(ValueError, match="not a pair for each weight"):
        rb.Landscape(total, dim, bounds=[(0, 1)] * dim)


def unpacking(theta):
    a, b, c = theta
    return a * b * c


@pytest.mark.parametrize(
    ("risk", "error"),
    [(lambda w: (w @ torch.eye(3)).sum(1), RuntimeError), (unpacking, ValueError)],
)
def test_an_error_in_the_risk_says_what_it_was_given(risk, error):
    with pytest.raises(
        error, match=r"float64 tensor of shape \(chains, dim\).*float32"
    ):
        rb.Landscape(risk, 3)


@pytest.mark.parametrize(
    "risk",
    [
        lambda w: torch.from_numpy(np.square(w.numpy()).sum(1) / 2),
        lambda w: -stats.norm.logpdf(w).sum(1) - np.log(2 * np.pi),
    ],
    ids=["and come back", "for good"],
)
def test_a_risk_may_leave_torch_and_so_have_no_gradient(risk):
    landscape = rb.Landscape(risk, 2)
    curve = rb.risk_entropy(landscape, 3, effort=0.1)
    assert_matches(curve.log_partition(3), -np.log(4), 0.05)
    with pytest.raises(ValueError, match="needs a risk with gradients"):
        rb.risk_entropy(landscape, 3, kernel="hmc")


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("edge", [0, -5], ids=["in the prior", "met when cold"])
def test_a_risk_that_is_not_finite_is_refused(edge, bad):
    landscape = rb.Landscape(lambda w: w[:, 0].where(w[:, 0] > edge, bad), 1)
    with pytest.raises(ValueError, match="NaN"):
        rb.risk_entropy(landscape, 10, effort=0.02)


@pytest.mark.parametrize("dim", [2, 3, 4])
@pytest.mark.parametrize(
    ("risk", "message"),
    [
        (lambda w: w.sum(), "must be batched"),
        (lambda w: w.sum(0), "must be batched"),
        (lambda w: w.sum(1, keepdim=True), "must be batched"),
        (lambda w: 0.5, "not float"),
        (lambda w: torch.rand(len(w), generator=NOISE), "two answers"),
        (lambda w: w.sum(1) - w.sum(1).mean(), "two answers"),
        (lambda w: w.mul_(2).sum(1), "changed its argument"),
    ],
)
def test_bad_risks(risk, message, dim):
    with pytest.raises(ValueError, match=message):
        rb.Landscape(risk, dim)


NOISE = torch.Generator().manual_seed(0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "dim must be"),
        ({"dim": 2.5}, "dim must be"),
        ({"scale": 0}, "scale must be positive"),
        ({"scale": [1, 2, 3]}, "scale must be a finite number, or 2"),
        ({"centre": np.nan}, "centre must be a finite"),
        ({"centre": None}, "centre must be a finite"),
        ({"bounds": (1, 1)}, "low < high"),
        ({"bounds": 1}, "must be a pair"),
        ({"bounds": (0, np.inf)}, "each bound must be a finite"),
        ({"bounds": (0, 1), "scale": 2}, "not both"),
        ({"dtype": torch.float16}, "dtype must be"),
        ({"device": "abacus"}, "Choose from: auto, cpu"),
        ({"device": "cuda:99"}, "not on this machine"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        rb.Landscape(total, **{"dim": 2} | options)


def test_the_risk_must_be_a_function():
    with pytest.raises(TypeError, match="risk must be a function"):
        rb.Landscape(0.5, 2)


def test_float64_stays_off_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert rb.Landscape(total, 2, device="auto").device.type == "cpu"
    with pytest.raises(ValueError, match="MPS has no float64"):
        rb.Landscape(total, 2, device="mps")


def test_a_landscape_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("riskbook_lib.sampling.memory.free_bytes", lambda device: 1e7)
    with pytest.raises(ValueError, match="weights in each of 16 chains"):
        rb.Landscape(lambda w: w.sum(1), dim=10**6)
