"""The default prior follows from a model's structure, or the user is asked for one."""

import copy

import pytest
import torch
from emulated_gpu import EmulatedGPU
from torch import nn
from torch.nn import functional as F

import riskbook_lib as rb
from riskbook_lib.networks.model.randomness import private_randomness

X = torch.randn(300, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(300) % 2


@pytest.fixture(autouse=True)
def seeded():
    with private_randomness():
        yield


class Layer(nn.Module):
    """Computes `run(x, w, b)`, from parameters that all start at `value`."""

    def __init__(self, run, shape=(4,), value=1.0, outputs=4):
        super().__init__()
        self.w = nn.Parameter(torch.full(shape, value))
        self.b, self.run = nn.Parameter(torch.full((outputs,), value)), run

    def forward(self, x):
        return self.run(x, self.w, self.b)


def measured(*layers, x=X, **options):
    return rb.NetworkLandscape(
        nn.Sequential(*layers), x, Y, **{"device": "cpu"} | options
    )


def rms(x, axis=-1):
    return x * (x.square().mean(axis, keepdim=True) + 1e-6).rsqrt()


NORMS = {
    "as in Llama": lambda x, w, b: w * rms(x) + b,
    "as in Gemma": lambda x, w, b: (1 + w) * rms(x) + b,
    "as in nanoGPT": lambda x, w, b: F.layer_norm(x, w.shape, w, b),
    "over channels": lambda x, w, b: (w * rms(x, 1).movedim(1, -1) + b).movedim(-1, 1),
}


@pytest.mark.parametrize("value", [1.0, 0.0])
@pytest.mark.parametrize("name", NORMS)
def test_a_hand_written_norm_stays_fixed_whatever_it_holds(name, value):
    norm = Layer(NORMS[name], value=value)
    norm.w.data += 1e-4 * torch.randn(4)
    assert measured(norm, nn.Linear(4, 2)).dim == 10


@pytest.mark.parametrize("value", [1.0, 0.0])
@pytest.mark.parametrize(
    "run, shape",
    [
        (lambda x, w, b: torch.addmm(b, x, w), (4, 9)),  # as in GPT-2
        (lambda x, w, b: x @ w.T + b, (9, 4)),
    ],
)
def test_a_hand_written_linear_layer_gets_torchs_prior(run, shape, value):
    own = measured(Layer(run, shape, value, outputs=9)).scales
    assert [*own.values()] == [*measured(nn.Linear(4, 9)).scales.values()]


@pytest.mark.parametrize("value", [0.0, -1.0])
@pytest.mark.parametrize(
    "run, shape",
    [
        (lambda x, w, b: x * w.exp() + b, ()),  # a temperature
        (lambda x, w, b: x + w + b, (4,)),  # a position's embedding
        (lambda x, w, b: (w * x).tanh() + b, (4,)),
        (lambda x, w, b: 0 * x + w + b, (4,)),
        (lambda x, w, b: rms(x) @ w + b, (4, 4)),
        (lambda x, w, b: x @ w / 2 + b, (4, 4)),
    ],
)
def test_any_other_parameter_is_asked_about_and_the_advice_works(run, shape, value):
    layer = Layer(run, shape, value)
    with pytest.raises(ValueError, match=r"should have: 0\.w\. ") as refusal:
        measured(layer, prior=rb.Prior({"0.b": 2}))
    advised = eval(str(refusal.value).split("prior=")[1])
    scales = measured(layer, prior=advised).scales
    assert scales["0.w"] > 0 and scales["0.b"] == 2
    assert measured(layer, prior=rb.Prior(0.3)).scales == {"0.w": 0.3, "0.b": 0.3}


def test_the_padding_row_is_sampled_if_an_output_layer_trains_it():
    embed, out = nn.Embedding(3, 4, padding_idx=0), nn.Linear(4, 3, bias=False)
    out.weight = embed.weight
    assert measured(embed, out, x=Y).target.scorer.layout.scale.all()


def deep():
    blocks = [(nn.Linear(n, 32), nn.BatchNorm1d(32), nn.ReLU()) for n in (4, 32, 32)]
    return nn.Sequential(*(layer for b in blocks for layer in b), nn.Linear(32, 2))


@torch.no_grad()
def test_a_new_batchnorm_standardises_other_draws_on_other_examples():
    model, x = deep(), 50 * X + 20
    landscape = measured(*model, x=x)
    assert landscape.target.scorer.prior_saw_inputs and not model[1].running_mean.any()
    positions = torch.randn(200, landscape.dim)
    draws = list(map(landscape.to_model, landscape.target.weights(positions)))
    others = 50 * torch.randn(200, 8, 4) + 20  # as many for each as set the layers
    for depth in (2, 5, 8):
        outputs = torch.stack(
            [d[:depth](o).flatten() for d, o in zip(draws, others, strict=True)]
        )
        for moment, expected in ((outputs.mean(1), 0), (outputs.square().mean(1), 1)):
            # These draws are noisy, and so were the 32 that set the layer.
            stderr = moment.std() * (1 / 200 + 1 / 32) ** 0.5
            assert abs(moment.mean() - expected) < 4 * stderr < 0.5
    own = (draws[0](x).argmax(1) != Y).float().mean().item()
    assert landscape.target.risk(positions[:1]).item() == pytest.approx(own)


def test_a_gpu_finds_the_same_statistics():
    model = deep()
    expected = list(measured(*model).original.buffers())
    with EmulatedGPU():
        found = list(measured(*model, device="cuda").original.buffers())
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("trained, local", [(True, False), (True, True), (False, True)])
def test_a_trained_models_statistics_stay(trained, local):
    model = deep()
    if trained:
        model(X)
    before = copy.deepcopy(list(model.buffers()))
    landscape = measured(*model, prior=rb.Prior(local=local))
    assert all(map(torch.equal, landscape.original.buffers(), before))
    assert not landscape.target.scorer.prior_saw_inputs


def test_a_gain_of_zero_is_not_fixed_in_silence():
    model = deep()
    nn.init.zeros_(model[4].weight)
    with pytest.raises(ValueError, match="gain of zero"):
        measured(*model)
    assert measured(*model, prior=rb.Prior({"4.weight": 1})).scales["4.weight"] == 1
