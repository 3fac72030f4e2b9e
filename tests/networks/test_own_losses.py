"""The risk is the loss that a model's author means, or the model is refused."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import riskbook_lib as rb
from riskbook_lib.networks.model.randomness import private_randomness

GENERATOR = torch.Generator().manual_seed(0)
SOURCE, TARGET = torch.randint(1, 6, (2, 20, 5), generator=GENERATOR)
TARGET[13, 3:] = -100
X, Y = torch.randn(20, 3, generator=GENERATOR), torch.arange(20) // 7
NARROW = rb.Prior(1e-4, local=True)


@pytest.fixture(autouse=True)
def seeded():
    with private_randomness():
        yield


class Translator(nn.Module):
    """Like BART, its decoder reads the source if it gets no labels. T5's fails."""

    def __init__(self, falls_back):
        super().__init__()
        self.source, self.previous = nn.Embedding(6, 6), nn.Embedding(6, 6)
        self.falls_back = falls_back

    def forward(self, ids, labels=None):
        text = ids if labels is None and self.falls_back else labels
        previous = F.pad(text[:, :-1].clamp(min=0), (1, 0))
        logits = self.source(ids).mean(1, keepdim=True) + self.previous(previous)
        loss = None if labels is None else F.cross_entropy(logits.mT, labels)
        return {"logits": logits, "loss": loss}


class Scored(nn.Module):
    """A layer with a `loss` of its own. Its weights are zero, which hides that loss."""

    def __init__(self, layer, loss):
        super().__init__()
        self.layer, self.loss = layer, loss
        for weights in layer.parameters():
            nn.init.zeros_(weights)

    def forward(self, x, labels=None):
        logits = self.layer(x)
        loss = None if labels is None else self.loss(logits, labels)
        return {"logits": logits, "loss": loss}


def next_token(logits, labels, **options):
    return F.cross_entropy(logits[:, :-1].mT, labels[:, 1:], **options)


def bigram(**options):
    return Scored(nn.Embedding(6, 6), lambda o, y: next_token(o, y, **options))


def measured(model, *data, loss="cross-entropy", **options):
    return rb.NetworkLandscape(model, *data, loss=loss, device="cpu", **options)


@torch.no_grad()
def assert_risk(landscape, own):
    """Far from the prior's centre, with gradients and without."""
    target = landscape.target
    position = target.whiten(torch.randn(landscape.dim))[None]
    expected = own(landscape.to_model(target.weights(position[0]))).item()
    risks = [target.risk(position), target.risk_and_gradient(position)[0]]
    risks += [target.holdout_risk(position)] if target.has_holdout else []
    assert [r.item() for r in risks] == pytest.approx([expected] * len(risks), rel=1e-4)


@pytest.mark.parametrize("falls_back", [False, True])
@pytest.mark.parametrize(
    "data",
    [
        ({"ids": SOURCE, "labels": TARGET},),
        ({"ids": SOURCE}, TARGET.int()),
        (SOURCE, TARGET),
    ],
)
def test_an_encoder_decoder_gets_its_labels(data, falls_back):
    model, holdout = Translator(falls_back), data if data[1:] else data[0]
    landscape = measured(model, *data, holdout=holdout)
    assert_risk(landscape, lambda m: m(SOURCE, TARGET)["loss"])


def test_a_decoder_gets_labels_that_begin_as_copies_of_the_source():
    labels = torch.cat([SOURCE[:10], TARGET[10:]])
    landscape = measured(Translator(True), {"ids": SOURCE, "labels": labels})
    assert_risk(landscape, lambda m: m(SOURCE, labels)["loss"])


@pytest.mark.parametrize("data", [({"x": SOURCE, "labels": SOURCE},), (SOURCE, SOURCE)])
def test_no_token_is_scored_against_itself(data):
    landscape = measured(bigram(), *data, prior=NARROW)
    assert_risk(landscape, lambda m: m(SOURCE, SOURCE)["loss"])


def test_targets_that_the_user_has_shifted_are_not_shifted_again():
    landscape = measured(bigram(), SOURCE[:, :-1], SOURCE[:, 1:])
    assert_risk(landscape, lambda m: m(SOURCE, SOURCE)["loss"])


@pytest.mark.parametrize(
    "unshifted",
    [
        lambda o, y: F.cross_entropy(o.mT, y, reduction="none").mean(1),
        lambda o, y: (o.argmax(2) != y).float().mean(1),
    ],
)
def test_a_loss_function_must_shift_as_the_model_does(unshifted):
    model, batch = bigram(label_smoothing=0.1), {"x": SOURCE, "labels": SOURCE}
    with pytest.raises(ValueError, match="does not shift"):
        measured(model, batch, loss=unshifted, prior=NARROW)

    def shifted(o, y):
        return unshifted(o[:, :-1], y[:, 1:])

    landscape = measured(model, batch, loss=shifted, prior=NARROW)
    assert_risk(landscape, lambda m: shifted(m(SOURCE)["logits"], SOURCE).mean())


@pytest.mark.parametrize(
    "build, x, y",
    [
        (lambda: bigram(label_smoothing=0.1), SOURCE, TARGET),
        (lambda: bigram(reduction="sum"), SOURCE, TARGET),
        (lambda: bigram(ignore_index=0), SOURCE, TARGET.clamp(min=0)),
        (
            lambda: Scored(
                nn.Linear(3, 3), nn.CrossEntropyLoss(torch.tensor([1, 2, 1.0]))
            ),
            X,
            Y,
        ),
    ],
)
def test_a_model_whose_own_loss_is_another_is_refused(build, x, y):
    with pytest.raises(ValueError, match="a loss of its own"):
        measured(build(), {"x": x, "labels": y}, prior=NARROW)


def test_the_advice_on_class_weights_gives_torchs_loss():
    model, weight = nn.Linear(3, 3), torch.tensor([1.0, 9.0, 2.0])
    with pytest.raises(ValueError, match=r"divide them by weight\[y\]\.mean\(\)"):
        measured(model, X, Y, loss=nn.CrossEntropyLoss(weight))
    advised = nn.CrossEntropyLoss(weight / weight[Y].mean(), reduction="none")
    landscape = measured(model, X, Y, loss=advised)
    assert_risk(landscape, lambda m: F.cross_entropy(m(X), Y, weight))


def adding(term):
    return lambda o, y: F.cross_entropy(o, y, reduction="none") + term(o)


def made_in_inference_mode(model):
    with torch.inference_mode():
        return nn.CrossEntropyLoss(torch.ones(3), reduction="none")


def hooked(model):
    seen = {}
    model.register_forward_hook(lambda m, x, out: seen.update(size=out.norm()))
    return adding(lambda o: seen["size"])


NOISE = nn.Parameter(torch.ones(()))


@pytest.mark.parametrize(
    "loss_for, message",
    [
        (lambda m: adding(lambda o: m.weight.square().sum()), "reads 'weight'"),
        (lambda m: adding(lambda o: m.bias.data.abs().sum()), "reads 'bias'"),
        (lambda m: adding(lambda o: NOISE), "reads a trainable tensor"),
        (hooked, "reads a trainable tensor"),
        (lambda m: adding(lambda o: o.requires_grad), "same with gradients"),
        (made_in_inference_mode, "gradients on: Inference tensors"),
        (lambda m: lambda o, y: o, r"for 8 it returns shape \(8, 3\)"),
    ],
)
def test_a_loss_that_is_no_function_of_the_outputs_is_refused(loss_for, message):
    model = nn.Linear(3, 3)
    with pytest.raises(ValueError, match=message):
        measured(model, X, Y, loss=loss_for(model))


def test_a_loss_may_ask_where_the_model_is():
    model = nn.Linear(3, 3)
    loss = adding(lambda o: torch.ones((), device=model.weight.device))
    assert_risk(
        measured(model, X, Y, loss=loss), lambda m: 1 + F.cross_entropy(m(X), Y)
    )
