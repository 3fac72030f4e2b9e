"""Data as people keep it, and jobs that are too large."""

import itertools
import random
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import riskbook_lib as rb
from riskbook_lib.networks.model.randomness import global_state
from riskbook_lib.sampling import memory

CPU = torch.device("cpu")
X = torch.arange(280.0).reshape(70, 4) % 11
Y = torch.arange(70) % 3
PAIRS = TensorDataset(X, Y)
MODEL = nn.Linear(4, 3)


class Items(Dataset):
    def __init__(self, item, count=70):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.item(index)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X.numpy(), Y.tolist(), strict=True)


class Endless(IterableDataset):
    def __iter__(self):
        return itertools.repeat((X.repeat(10, 1), Y.repeat(10)))


def examples(*data, **options):
    landscape = rb.NetworkLandscape(MODEL, *data, device="cpu", **options)
    return landscape.target.scorer.holdout or landscape.target.scorer.examples


@pytest.mark.parametrize(
    "data",
    [
        (X.tolist(), Y.tolist()),
        (X.numpy()[::-1].copy()[::-1], Y.numpy().astype(np.uint16)),
        (X.numpy().astype(">f8"), Y.numpy()[:, None]),
        (X.numpy().astype(object), Y.double()),
        (X.byte(), Y.int()),
        (X.clone().requires_grad_(), Y),
        (PAIRS,),
        (DataLoader(PAIRS, batch_size=16),),
        (Stream(),),
    ],
)
def test_every_form_gives_the_same_examples(data):
    for x, y in (
        examples(*data),
        examples(X, Y, holdout=data if data[1:] else data[0]),
    ):
        assert x.dtype == torch.float32 and torch.equal(x, X)
        assert y.dtype == torch.int64 and torch.equal(y, Y)


@pytest.mark.parametrize("generator", [None, torch.Generator()])
def test_shuffling_and_random_transforms_leave_every_generator_alone(generator):
    def noisy(i):
        return X[i] + random.random() + np.random.rand() + torch.rand(1), Y[i]  # noqa: NPY002

    loader = DataLoader(Items(noisy), 16, shuffle=True, generator=generator)
    state, own = global_state(CPU), generator and generator.get_state()
    first = examples(loader)
    assert global_state(CPU) == state
    assert generator is None or torch.equal(generator.get_state(), own)
    assert not torch.equal(first.y, Y)
    with torch.random.fork_rng():
        torch.rand(1)
        assert torch.equal(examples(loader).x, first.x)


@pytest.mark.parametrize(
    "data, error, message",
    [
        ((PAIRS, Y), TypeError, "Leave y out"),
        ((DataLoader(Endless(), None),), ValueError, "at most 100,000 examples"),
        (
            (DataLoader(PAIRS, batch_sampler=itertools.repeat(range(70))),),
            ValueError,
            "endless",
        ),
        ((TensorDataset(X),), TypeError, r"\(input, target\) pairs"),
        ((TensorDataset(X[:0], Y[:0]),), ValueError, "no examples"),
        ((Items(lambda i: (object(), 0)),), ValueError, "ToTensor"),
        ((Items(lambda i: (X[i, : 1 + i % 2], 0)),), ValueError, "one shape"),
        ((Items(lambda i: (X[i, : 1 + i // 64], 0)),), ValueError, "Pad or resize"),
        ((Items(lambda i: (X[i], "cat")),), TypeError, "text labels"),
        ((Items(lambda i: (X[i] / (i != 66), 0)),), ValueError, "example 66"),
        ((Items(lambda i: (X[0], 0), 10**13),), ValueError, "At most [0-9,]+ would"),
        ((X[:1].expand(10**13, 4), Y[:1].expand(10**13)), ValueError, "At most"),
        ((np.broadcast_to(1.0, (10**13, 4)), Y), ValueError, "At most"),
    ],
)
def test_bad_data_is_refused_by_name(data, error, message):
    with pytest.raises(error, match=message):
        examples(*data)


def test_a_loader_with_a_length_may_be_longer_than_a_stream():
    batches = [(X.repeat(1000, 1), Y.repeat(1000))] * 2
    assert len(examples(DataLoader(batches, None)).y) == 140_000


def test_the_size_that_a_refusal_offers_does_fit(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 1e7)
    model = nn.Sequential(nn.Linear(4, 600), nn.Tanh(), nn.Linear(600, 3))

    def run(count):
        rows = torch.arange(count) % 70
        landscape = rb.NetworkLandscape(model, X[rows], Y[rows], device="cpu")
        return rb.sample(landscape, 0, effort=0.1)

    with pytest.raises(ValueError, match="5,000 scoring examples would") as refusal:
        run(5000)
    most = int(re.search(r"At most (\d+) would fit", str(refusal.value))[1])
    assert len(run(most)) > 0
    with pytest.raises(ValueError, match="would fit"):
        run(round(1.3 * most))


@pytest.mark.parametrize("width, things", [(10**5, "chains"), (10**6, "weights would")])
def test_a_model_too_large_for_memory_is_refused(width, things, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 5e7)
    with pytest.raises(ValueError, match=f"{things}.* would fit"):
        rb.sample(rb.NetworkLandscape(nn.Linear(4, width), X, Y, device="cpu"), 1.0)


def test_free_memory_is_known():
    assert 1e7 < memory.free_bytes(CPU) < 1e14
