import copy
import math

import pytest
import torch
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks.architectures import cnn1


def data(*shape, classes=3, count=12):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(count, *shape, generator=generator), torch.arange(
        count
    ) % classes


def mlp():
    return nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 3))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.drop, self.last = nn.Dropout(), nn.Linear(4, 3)

    def forward(self, x):
        return self.last(self.drop(x + self.norm(self.inner(x)).relu()))


class Viewing(nn.Module):
    """Flattens with view, which channels-last activations would break."""

    def __init__(self):
        super().__init__()
        self.conv, self.last = nn.Conv2d(1, 16, 3), nn.Linear(16 * 26 * 26, 3)

    def forward(self, x):
        return self.last(self.conv(x).view(len(x), -1))


def test_cnn1_has_the_stated_size_and_prior():
    landscape = rb.NetworkLandscape(cnn1(), *data(1, 28, 28))
    assert landscape.dim == 1_199_882
    assert landscape.scales["2.weight"] == pytest.approx((2 / (32 * 9)) ** 0.5)
    assert landscape.scales["6.weight"] == pytest.approx((2 / 9216) ** 0.5)
    assert landscape.scales["8.bias"] == 0.1


@pytest.mark.parametrize(
    "build, shape",
    [
        (cnn1, (1, 28, 28)),
        (Viewing, (1, 28, 28)),
        (Residual, (4,)),
        (lambda: nn.Sequential(nn.ReLU(True), mlp(), nn.Dropout()), (4,)),
        (lambda: mlp().double(), (4,)),
    ],
)
def test_the_tuned_pass_computes_the_models_own_loss(build, shape):
    x, y = data(*shape)
    landscape = rb.NetworkLandscape(build(), x, y, loss="cross-entropy", device="cpu")
    scorer = landscape.target.scorer
    scorer.chunk = 5
    generator = torch.Generator().manual_seed(0)
    position = torch.randn(2, landscape.dim, generator=generator).to(
        scorer.layout.scale
    )
    position.requires_grad_()
    risks = scorer.risk(position)
    (gradient,) = torch.autograd.grad(risks.sum(), position)
    for row, risk, slope in zip(position, risks, gradient, strict=True):
        model = landscape.to_model(scorer.layout.weights(row))
        plain = nn.functional.cross_entropy(model(x.to(row, copy=True)), y)
        plain.backward()
        own = torch.cat([p.grad.flatten() for p in landscape.target.sampled(model)])
        assert risk.item() == pytest.approx(plain.item(), rel=1e-4)
        assert (slope - own * scorer.layout.scale).norm() < 1e-2 * slope.norm()
    assert torch.equal(scorer.examples.x.float(), x)


@pytest.mark.parametrize("build", [mlp, Residual])
def test_a_seed_fixes_the_run_and_nothing_of_the_users_is_touched(build):
    model = build().train()
    saved, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    landscape = rb.NetworkLandscape(model, *data(4))
    values = [
        rb.risk_entropy(landscape, 3.0, seed=seed, effort=0.05).log_partition(3.0).value
        for seed in (0, 0, 1)
    ]
    assert values[0] == values[1] != values[2]
    assert model.training
    assert torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(saved[name], v) for name, v in model.state_dict().items())


@pytest.mark.parametrize("build", [mlp, Residual])
def test_every_tensor_is_made_on_the_landscapes_device(build):
    x, y = data(4)
    landscape = rb.NetworkLandscape(build(), x, y, holdout=(x, y), device="cpu")
    expected = rb.risk_entropy(landscape, 3.0, effort=0.05).holdout_risk(3.0).value
    with torch.device("meta"):
        curve = rb.risk_entropy(landscape, 3.0, effort=0.05)
    assert curve.holdout_risk(3.0).value == expected


@pytest.mark.parametrize("kernel", ["auto", "pcn", "metropolis"])
def test_a_custom_module_has_the_curve_that_brute_force_finds(kernel):
    landscape = rb.NetworkLandscape(Residual(), *data(4), device="cpu")
    draws = torch.randn(
        50_000, landscape.dim, generator=torch.Generator().manual_seed(1)
    )
    terms = torch.exp(-10 * landscape.target.scorer.risk(draws)).double()
    estimate = rb.risk_entropy(landscape, 10, kernel=kernel, effort=0.2).log_partition(
        10
    )
    error = math.hypot(estimate.stderr, terms.std() / terms.mean() / len(terms) ** 0.5)
    assert abs(estimate.value - terms.mean().log()) < 4 * error < 0.4


@pytest.mark.parametrize("local", [False, True])
def test_linear_regression_has_its_exact_partition_function(local):
    x, _ = data(3)
    y = x @ torch.tensor([0.5, -1.0, 0.2]) + 0.1 * x[:, 0] ** 2
    model = nn.Linear(3, 1, bias=False).double()
    model.weight.data[0] = torch.tensor([0.6, -0.8, 0.0])
    prior, beta = rb.Prior(scale=0.5, local=local), 200.0
    landscape = rb.NetworkLandscape(
        model, x, y, loss="squared-error", prior=prior, device="cpu"
    )
    residual = (y.double() - local * model(x.double())[:, 0]).detach()
    b = beta / len(y)
    spread = torch.eye(len(y)) + 2 * b * 0.25 * x.double() @ x.double().T
    exact = -spread.logdet() / 2 - b * residual @ torch.linalg.solve(spread, residual)
    curve = rb.risk_entropy(landscape, beta, effort=0.3, best_known=model)
    estimate = curve.log_partition(beta)
    assert estimate.trusted
    assert abs(estimate.value - exact) < 4 * estimate.stderr < 0.5


def test_normalisation_and_frozen_parameters_stay_fixed():
    model = Residual()
    model(data(4)[0])  # which gives its BatchNorm statistics
    model.inner.bias.requires_grad_(False)
    prior = rb.Prior(scale={"last.bias": 0, "last.weight": 3})
    landscape = rb.NetworkLandscape(model, *data(4), prior=prior)
    draws = rb.sample(landscape, 0.0)
    assert draws.shape[1] == landscape.dim == 16 + 12
    assert draws[:, 16:].std().item() == pytest.approx(3, rel=0.06)
    drawn = landscape.to_model(draws[0])
    changed = {
        name
        for name, values in drawn.state_dict().items()
        if not torch.equal(values, model.state_dict()[name])
    }
    assert changed == {"inner.weight", "last.weight"}


def test_a_large_model_with_no_dense_head_is_told_that_it_gets_the_slow_kernel():
    model = nn.Sequential(Viewing(), nn.LayerNorm(3))
    landscape = rb.NetworkLandscape(model, *data(1, 28, 28))
    with pytest.warns(UserWarning, match="does not end in a sampled nn.Linear"):
        curve = rb.risk_entropy(landscape, 0.1, effort=0.1)
    assert 0.4 < curve.boltzmann_risk(0.0).value < 0.9


X, Y = data(4)


@pytest.mark.parametrize(
    "changes, error, message",
    [
        ({"model": "cnn"}, TypeError, "nn.Module"),
        ({"model": nn.ReLU()}, ValueError, "no parameter to sample"),
        ({"model": nn.Linear(4, 1)}, ValueError, "scores 2 classes"),
        ({"y": Y + 1}, ValueError, "labels run from 1 to 3"),
        ({"y": Y / 2}, ValueError, "whole-number"),
        ({"y": torch.eye(3)[Y]}, ValueError, "argmax"),
        ({"y": None}, TypeError, "y is missing"),
        ({"y": list("abc" * 4)}, TypeError, "text labels"),
        ({"x": [[1, 2], [3]] * 6}, TypeError, "same shape"),
        ({"x": X.to_sparse()}, TypeError, "dense"),
        ({"x": X.double() * 1e60}, ValueError, "too large for torch.float32"),
        ({"holdout": (X, Y + 1)}, ValueError, "held-out examples: The labels"),
        ({"holdout": (X[:, :3], Y)}, ValueError, "cannot take held-out x"),
        ({"loss": lambda o, y: o + y}, ValueError, "loss cannot take"),
        ({"loss": lambda o, y: torch.rand(len(y))}, ValueError, "not deterministic"),
        ({"y": Y[:5]}, ValueError, "12 examples but y has 5"),
        ({"x": X[:0], "y": Y[:0]}, ValueError, "no examples"),
        ({"x": X / 0}, ValueError, "NaN or infinity"),
        ({"x": X[:, :3]}, ValueError, r"cannot take x of shape \(12, 3\)"),
        ({"holdout": (X, Y[:5])}, ValueError, "held-out x has 12"),
        ({"holdout": X}, ValueError, "pair"),
        ({"loss": "hinge"}, ValueError, "zero-one, cross-entropy"),
        ({"loss": nn.CrossEntropyLoss()}, ValueError, 'reduction="none"'),
        ({"loss": "squared-error"}, ValueError, "Each target has shape"),
        ({"prior": 0.1}, TypeError, "Prior"),
        ({"prior": rb.Prior({"fc": 1})}, ValueError, "0.weight, 0.bias"),
        ({"prior": rb.Prior(-1)}, ValueError, "zero or more"),
        ({"device": "cuda:99"}, ValueError, "not on this machine"),
    ],
)
def test_bad_input_is_refused_by_name(changes, error, message):
    with pytest.raises(error, match=message):
        rb.NetworkLandscape(**({"model": mlp(), "x": X, "y": Y} | changes))


def test_a_wrong_kernel_or_starting_point_is_refused():
    landscape = rb.NetworkLandscape(mlp(), X.numpy(), Y.tolist())
    with pytest.raises(ValueError, match="pcn, hmc, minibatch"):
        rb.risk_entropy(landscape, 1.0, kernel="gibbs")
    with pytest.raises(ValueError, match="no gradient|has none"):
        rb.risk_entropy(landscape, 1.0, kernel="hmc")
    with pytest.raises(ValueError, match="43 sampled weights"):
        rb.risk_entropy(landscape, 1.0, best_known=Residual())
