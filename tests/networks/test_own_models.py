"""Models as people write them have the risk that their own forward pass gives."""

import math
import pickle
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import riskbook_lib as rb
from riskbook_lib.networks.model.randomness import global_state

CPU = torch.device("cpu")
GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(13, 4, generator=GENERATOR)
TOKENS = torch.randint(7, (13, 5), generator=GENERATOR)
Y = torch.arange(13) % 2


class Net(nn.Module):
    """A model with its own forward pass, `run`, and these layers and parameters."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def two_layers(run, outputs=2):
    return Net(run, a=nn.Linear(4, 4), b=nn.Linear(4, outputs))


def tied():
    model = Net(
        lambda m, x: m.out(m.embed(x).mean(1)),
        embed=nn.Embedding(7, 4),
        out=nn.Linear(4, 7, bias=False),
    )
    model.out.weight = model.embed.weight
    return model


def transformer(batch_first=True):
    return Net(
        lambda m, x: m.out(m.block(m.embed(x) + m.places.weight).mean(1)),
        places=nn.Embedding(5, 4),
        embed=nn.Embedding(7, 4, padding_idx=0, sparse=True),
        block=nn.TransformerEncoderLayer(4, 2, 6, batch_first=batch_first),
        out=nn.Linear(4, 2),
    )


def recurrent():
    return Net(
        lambda m, x: m.out(m.lstm(x[:, :, None])[0][:, -1]),
        lstm=nn.LSTM(1, 3, batch_first=True),
        out=nn.Linear(3, 2),
    )


def twice():
    layer = nn.Linear(4, 4)
    return nn.Sequential(layer, nn.ReLU(), layer, nn.Linear(4, 2))


def in_place(m, x):
    x *= 2
    return m.b(m.a(x))


def remembering():
    def run(m, x):
        m.last_seen = m.a(x)
        return m.b(m.last_seen)

    model = two_layers(run)
    model.step_losses = [model(X).sum()]
    return model


def branching(m, x):
    return m.b(m.a(x).relu() if m.a.bias[0] > 0 else m.a(x))


def slope(m, x):
    """As in a physics-informed network."""
    total = m.a(x := x.clone().requires_grad_()).tanh().sum()
    return m.b(torch.autograd.grad(total, x, create_graph=True)[0])


def padded(m, x):
    """Without gradients, torch's encoder would zero the positions that are padding."""
    padding = torch.arange(5) > x[:, :1] + 1
    return m.out(m.encoder(m.embed(x), src_key_padding_mask=padding).mean(1))


def encoder():
    parts = transformer()
    layers = nn.TransformerEncoder(parts.block, 2)
    return Net(padded, embed=parts.embed, encoder=layers, out=parts.out)


def textbook(m, x):
    hidden = F.dropout(F.leaky_relu(m.a(x), 0.3), training=m.training)
    return F.log_softmax(m.b(hidden), dim=1)


# Each has its inputs, and the number of Linear layers that the fast moves should get.
MODELS = {
    "textbook": (lambda: two_layers(textbook), X, 2),
    "residual": (lambda: two_layers(lambda m, x: m.b(x + m.a(x).relu())), X, 1),
    "skip to the end": (lambda: two_layers(lambda m, x: m.b(x) + m.a(x)[:, :2]), X, 0),
    "swapped scores": (lambda: two_layers(lambda m, x: m.b(m.a(x))[:, [1, 0]]), X, 0),
    "layer used twice": (lambda: two_layers(lambda m, x: m.b(m.a(m.a(x)))), X, 1),
    "defined out of order": (
        lambda: Net(lambda m, x: m.b(m.a(x)), b=nn.Linear(4, 2), a=nn.Linear(4, 4)),
        X,
        0,
    ),
    "squeeze": (lambda: two_layers(lambda m, x: m.b(m.a(x).squeeze())), X, 1),
    "in place": (lambda: two_layers(in_place), X, 2),
    "saved activation": (remembering, X, 2),
    "branching": (lambda: two_layers(branching), X, 0),
    "float64": (lambda: two_layers(textbook).double(), X, 2),
    "bfloat16": (lambda: two_layers(textbook).bfloat16(), X, 2),
    "lazy": (lambda: nn.Sequential(nn.LazyLinear(2)), X, 1),
    "listed twice": (twice, X, 0),
    "tied": (tied, TOKENS, 0),
    "transformer": (transformer, TOKENS, 1),
    "padded encoder": (encoder, TOKENS, 1),
    "slope": (lambda: two_layers(torch.enable_grad()(slope)), X, 1),
    "class ruled out": (
        lambda: two_layers(lambda m, x: F.pad(m.b(m.a(x)), (0, 1), value=-math.inf)),
        X,
        0,
    ),
    "recurrent": (recurrent, X, 1),
}
ONE_OUTPUT = {
    "linear": (lambda: nn.Linear(4, 1), False),
    "squeezed": (lambda: two_layers(lambda m, x: m.b(m.a(x)).squeeze(), 1), False),
    "sigmoid layer": (lambda: nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()), True),
    "sigmoid call": (
        lambda: two_layers(lambda m, x: torch.sigmoid(2 * m.b(m.a(x)))[:, 0], 1),
        True,
    ),
}


def scored_draws(landscape):
    """Models drawn from the prior, each with the risk that the landscape gives it."""
    scorer = landscape.target.scorer
    position = torch.randn(6, landscape.dim, generator=GENERATOR.manual_seed(1))
    position = position.to(scorer.layout.centre)
    with torch.no_grad():
        risks = scorer.risk(position)
        scorer.small, scorer.chunk = False, 4  # which leaves a chunk of one example
        assert torch.allclose(scorer.risk(position), risks, atol=1e-5)
    models = map(landscape.to_model, scorer.layout.weights(position))
    return zip(models, risks.tolist(), strict=True)


@pytest.mark.parametrize("loss", ["zero-one", "cross-entropy"])
@pytest.mark.parametrize("name", MODELS)
def test_the_risk_is_the_models_own(name, loss):
    build, x, dense = MODELS[name]
    landscape = rb.NetworkLandscape(build(), x, Y, loss=loss, device="cpu")
    if loss == "zero-one":
        layers = landscape.target.scorer.model.children()
        found = sum(type(layer) is nn.Linear for layer in layers)
        assert dense == (0 if landscape.target.scorer.head_obstacle else found)
    for model, risk in scored_draws(landscape):
        scores = model(x.double() if name == "float64" else x.clone()).detach()
        own = (scores.argmax(1) != Y).float().mean()
        own = own if loss == "zero-one" else F.cross_entropy(scores, Y)
        assert risk == pytest.approx(own.item(), rel=1e-4)


@pytest.mark.parametrize("loss", ["zero-one", "cross-entropy"])
@pytest.mark.parametrize("name", ONE_OUTPUT)
def test_one_output_is_a_logit_or_a_probability(name, loss):
    build, probability = ONE_OUTPUT[name]
    x, y = X / 4, Y.float()[:, None]
    landscape = rb.NetworkLandscape(build(), x, y, loss=loss, device="cpu")
    for model, risk in scored_draws(landscape):
        chance = model(x).detach().reshape(-1, 1)
        chance = chance if probability else chance.sigmoid()
        own = ((chance > 0.5) != y).float().mean()
        own = own if loss == "zero-one" else F.binary_cross_entropy(chance, y)
        assert risk == pytest.approx(own.item(), rel=1e-3)


@pytest.mark.parametrize(
    "build, fast",
    [
        (lambda: nn.Sequential(nn.Linear(4, 2), nn.Softmax(1)), True),
        (lambda: after(lambda s: F.softmax(s, -1)), True),
        (lambda: after(lambda s: s.exp() / s.exp().sum(1, keepdim=True)), False),
        (lambda: after(lambda s: (s.softmax(1) + (2 * s).softmax(1)) / 2), False),
    ],
)
def test_probabilities_get_no_second_softmax(build, fast):
    landscape = rb.NetworkLandscape(build(), X, Y, loss="cross-entropy", device="cpu")
    assert (landscape.target.scorer.head_obstacle is None) == fast
    for model, risk in scored_draws(landscape):
        assert risk == pytest.approx(F.nll_loss(model(X).log(), Y).item(), rel=1e-4)


@pytest.mark.parametrize("name", ["transformer", "recurrent", "tied", "sigmoid layer"])
def test_a_run_finds_what_counting_does_and_touches_nothing(name):
    build, x, *_ = MODELS.get(name) or (ONE_OUTPUT[name][0], X)
    model = build()
    before = pickle.dumps([v.tolist() for v in model.state_dict().values()])
    state = global_state(CPU)
    landscape = rb.NetworkLandscape(model, x, Y, device="cpu")
    estimate = rb.risk_entropy(landscape, 3.0, effort=0.15).log_partition(3.0)
    assert global_state(CPU) == state
    assert pickle.dumps([v.tolist() for v in model.state_dict().values()]) == before
    assert model.training
    with torch.no_grad():
        draws = torch.randn(400, landscape.dim, generator=GENERATOR.manual_seed(2))
        terms = torch.exp(-3 * landscape.target.scorer.risk(draws))
    error = math.hypot(estimate.stderr, terms.std() / terms.mean() / 20)
    assert abs(estimate.value - terms.mean().log()) < 4 * error < 0.5


def test_the_default_prior_of_each_kind_of_parameter():
    model = transformer()
    model.up = nn.ConvTranspose2d(8, 3, 4, stride=2)
    model.gru = nn.GRU(9, 4)
    with pytest.warns(UserWarning, match="does not use up.weight"):
        landscape = rb.NetworkLandscape(model, TOKENS, Y, device="cpu")
    expected = {
        "embed.weight": 1,
        "block.self_attn.in_proj_weight": 1 / 2,
        "block.self_attn.in_proj_bias": 0.1,
        "block.self_attn.out_proj.weight": math.sqrt(2 / 4),
        "block.norm1.weight": 0,
        "block.norm1.bias": 0,
        "up.weight": math.sqrt(2 / (8 * 2 * 2)),
        "gru.weight_ih_l0": 1 / 3,
        "gru.weight_hh_l0": 1 / 2,
        "gru.bias_hh_l0": 0.1,
    }
    assert {n: landscape.scales[n] for n in expected} == pytest.approx(expected)
    drawn = landscape.to_model(rb.sample(landscape, 0.0, effort=0.1, kernel="pcn")[0])
    assert not drawn.embed.weight[0].any() and drawn.embed.weight[1:].all()
    assert landscape.target.whiten(drawn).isfinite().all()
    inputs = torch.randn(50, 8, 6, 6, generator=GENERATOR.manual_seed(3))
    assert 1.5 < drawn.up(inputs)[:, :, 2:-2, 2:-2].var() < 2.6


def after(change):
    return two_layers(lambda m, x: change(m.b(m.a(x))))


@pytest.mark.parametrize(
    "model, x, error, message",
    [
        (after(F.dropout), X, ValueError, "not deterministic"),
        (after(lambda s: s + random.random()), X, ValueError, "not deterministic"),
        (after(lambda s: s + 0 * np.random.rand()), X, ValueError, "determin"),  # noqa: NPY002
        (after(lambda s: s.softmax(0)), X, ValueError, "depends on the others"),
        (transformer(batch_first=False), TOKENS, ValueError, "batch_first=True"),
        (after(torch.sum), X, ValueError, "not batched"),
        (after(lambda s: s + torch.is_grad_enabled()), X, ValueError, "gradients than"),
        (after(lambda s: torch.tensor(s.numpy())), X, ValueError, "gradients on"),
        (two_layers(slope), X, ValueError, "enable_grad"),
        (after(lambda s: s.softmax(1)[:, 1]), X, ValueError, "between 0 and 1"),
        (two_layers(lambda m, x: x[:, :2]), X, ValueError, "uses none"),
        (
            two_layers(lambda m, x: m.b(m.a(x) if m.training else x)),
            X,
            ValueError,
            "uses a.weight, a.bias only in training mode",
        ),
        (after(torch.log), X, ValueError, "gives NaN"),
        (after(lambda s: (s, s)), X, TypeError, "not tuple"),
        (after(lambda s: s[:, None]), X, ValueError, r"shape \(1, 2\)"),
        (tied(), torch.cat([TOKENS[1:], TOKENS[:1] + 7]), ValueError, "IndexError"),
        (tied(), TOKENS / 2, ValueError, "type torch.float32"),
        (nn.EmbeddingBag(7, 2, max_norm=1), TOKENS, ValueError, "changes 'weight'"),
        (nn.Linear(4, 2, device="meta"), X, TypeError, "meta"),
    ],
)
def test_a_model_that_cannot_be_measured_is_refused(model, x, error, message):
    state = global_state(CPU)
    with pytest.raises(error, match=message):
        rb.NetworkLandscape(model, x, Y, device="cpu")
    assert global_state(CPU) == state
