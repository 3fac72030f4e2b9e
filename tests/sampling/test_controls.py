import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from estimates import assert_matches

import riskbook_lib as rb
from riskbook_lib.sampling.estimates import controls
from riskbook_lib.sampling.estimates import curve as curve_module
from riskbook_lib.sampling.run.plan import Settings
from riskbook_lib.sampling.run.population import Population

DIM, BETA = 40, 5


def shifted_bowl(w):
    return (w - 1).square().sum(1) / 2


def exact_log_z(beta):
    return -DIM / 2 * (np.log1p(beta) + beta / (1 + beta))


def run(risk=shifted_bowl, smooth=True, **options):
    landscape = rb.Landscape(risk, DIM, smooth=smooth)
    return rb.risk_entropy(landscape, BETA, **{"effort": 0.2} | options)


def test_log_z_is_right_on_each_device(device):
    landscape = rb.Landscape(
        shifted_bowl, DIM, smooth=True, device=device, dtype=torch.float32
    )
    curve = rb.risk_entropy(landscape, BETA, effort=0.2)
    assert_matches(curve.log_partition(BETA), exact_log_z(BETA), 0.05)


def test_the_same_samples_give_a_much_smaller_error():
    plain, smooth = (run(smooth=flag) for flag in (False, True))
    assert np.array_equal(plain._density.ordered, smooth._density.ordered)
    assert smooth.log_partition(BETA).stderr < plain.log_partition(BETA).stderr / 3


def test_a_broken_control_fails(monkeypatch):
    sound = controls.evaluate
    monkeypatch.setattr(controls, "evaluate", lambda *given: sound(*given) + 1)
    monkeypatch.setattr(curve_module, "vet_controls", lambda stages, promised: stages)
    with pytest.raises(AssertionError):
        test_log_z_is_right_on_each_device("cpu")


@pytest.mark.parametrize(
    "risk",
    [
        lambda w: shifted_bowl(w) + (w < 1).sum(1) / 20,
        lambda w: 0.95 * shifted_bowl(w) + 0.05 * shifted_bowl(w.detach()),
    ],
    ids=["jumps", "a short gradient"],
)
def test_a_false_promise_is_noticed_and_ignored(risk):
    with pytest.warns(RuntimeWarning, match="smooth=True is ignored"):
        estimate = run(risk).log_partition(BETA)
    assert vars(estimate) == vars(run(risk, smooth=False).log_partition(BETA))


DATA = torch.randn(9, DIM, generator=torch.Generator().manual_seed(0)).double()


def has_controls(extra, **prior):
    landscape = rb.Landscape(lambda w: shifted_bowl(w) + extra(w), DIM, **prior)
    return landscape.target.choose(Settings(0, 0.1)).sampler.controls


@pytest.mark.parametrize(
    "extra",
    [
        lambda w: torch.erfc(w.sum(1) / w.norm(dim=1)),
        lambda w: (w @ DATA.T).relu()[:, DATA[:, 0] > 0].mean(1),
        lambda w: torch.vmap(lambda v: (DATA @ v).logsumexp(0))(w),
        lambda w: w.abs().max(1).values,
    ],
    ids=["perceptron", "kinks and a fixed mask", "vmap", "largest"],
)
@pytest.mark.parametrize("prior", [{}, {"bounds": (-1, 2)}])
def test_a_continuous_risk_gets_controls_unasked(extra, prior):
    assert has_controls(extra, **prior)
    assert not has_controls(extra, **prior, smooth=False)


def written_into_a_view(w):
    table = torch.zeros(len(w), 2, dtype=w.dtype)
    table[:, 0] = w[:, 0]
    return 1e-3 * (table.sum(1) > 9)


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda context, w: w.sum(1))
    backward = staticmethod(lambda context, g: 2 * g[:, None].expand(-1, DIM))


# The first few jump only where no draw from the prior will land.
JUMPS = {
    "comparison": lambda w: 1e-3 * (w[:, 0] > 9),
    "comparison under vmap": lambda w: torch.vmap(lambda v: 1e-3 * (v[0] > 9))(w),
    "through a view": written_into_a_view,
    "whole numbers": lambda w: (w[:, 0] / 9).long(),
    "rounding": lambda w: torch.div(w[:, 0] + 9, 18, rounding_mode="floor"),
    "an index": lambda w: torch.stack([w[:, 0], 9 + 0 * w[:, 0]]).max(0).indices,
    "Python": lambda w: w.new_tensor([0.1 * (v > 0) for v in w[:, 0].tolist()]),
    "numpy": lambda w: torch.from_numpy(w.detach().numpy()[:, 0] > 9),
    "a sign by division": lambda w: 0.01 * w[:, 0] / w[:, 0].abs(),
    "a sheer sigmoid": lambda w: 0.01 * torch.sigmoid(1e7 * w[:, 0]),
    "a wrong gradient": Doubled.apply,
}


@pytest.mark.parametrize("extra", JUMPS.values(), ids=JUMPS)
def test_a_risk_that_may_jump_gets_none(extra):
    assert not has_controls(extra)


def test_the_default_gives_what_the_promise_would():
    found, promised = (run(smooth=flag).log_partition(BETA) for flag in (None, True))
    assert vars(found) == vars(promised)


def test_controls_that_nobody_asked_for_are_dropped_in_silence(monkeypatch):
    sound = controls.evaluate
    monkeypatch.setattr(controls, "evaluate", lambda *given: sound(*given) + 5)
    with warnings.catch_warnings(action="error"):
        found, plain = (run(smooth=flag).log_partition(BETA) for flag in (None, False))
    assert vars(found) == vars(plain)


def test_it_needs_gradients():
    with pytest.raises(ValueError, match="smooth=True needs"):
        run(lambda w: (w > 0).double().mean(1))
    with pytest.raises(ValueError, match="smooth=True needs"):
        run(kernel="pcn")


def test_weights_zero_the_mean_of_each_selection():
    values = np.random.default_rng(0).normal(size=(50, 8, 2)) * [1, 1e6]
    kept = np.array([[1.0] * 8, [0, 0, 1, 1, 1, 1, 1, 1]])
    weights = controls.balancing_weights(values, kept)
    assert weights @ values.reshape(-1, 2) == pytest.approx(0, abs=1e-5)
    assert weights.sum(1) == pytest.approx([400, 300])
    assert not weights[1].reshape(50, 8)[:, :2].any()


def test_populations_resume_and_are_saved_with_their_controls(tmp_path, monkeypatch):
    landscape = rb.Landscape(shifted_bowl, 100, smooth=True)
    options = {"beta_max": 0.1, "effort": 4}
    unbroken = rb.risk_entropy(landscape, **options).log_partition(0.1)
    visit = Population.visit

    def stop_at_the_turn(population, request):
        if request.turn:
            raise KeyboardInterrupt
        return visit(population, request)

    options["checkpoint"] = tmp_path / "run.npz"
    with monkeypatch.context() as patch:
        patch.setattr(Population, "visit", stop_at_the_turn)
        with pytest.raises(KeyboardInterrupt):
            rb.risk_entropy(landscape, **options)
    rb.risk_entropy(landscape, **options).save(tmp_path / "curve.npz")
    loaded = rb.load(tmp_path / "curve.npz").log_partition(0.1)
    assert (loaded.value, loaded.stderr) == (unbroken.value, unbroken.stderr)


def test_version_1_with_controls_still_loads():
    """The fixture is `run(effort=0.02)`."""
    curve = rb.load(Path(__file__).with_name("curve-version-1-smooth.npz"))
    assert curve._stages[0].controls is not None
    assert_matches(curve.log_partition(BETA), exact_log_z(BETA), 0.3)
