"""Small runs of several populations, and ways to stop and to compare them."""

import signal
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks.target import NetworkTarget
from riskbook_lib.sampling.landscape import FunctionTarget
from riskbook_lib.sampling.run.progress import Progress

QUICK = {"beta_max": 2, "effort": 0.03}


class RunsEachTaskTwice(Executor):
    """Stands for remote workers, one of which dies once its task is done."""

    def submit(self, task):
        task()
        future = Future()
        future.set_result(task())
        return future


class AlteredFunction(FunctionTarget):
    def candidates(self, settings):
        return map(self.alter, super().candidates(settings))


class AlteredNetwork(NetworkTarget):
    def candidates(self, settings):
        return map(self.alter, super().candidates(settings))


def altered(kind, alter):
    """A kind of landscape whose choices of sampler pass through `alter`."""

    def make(*arguments, **options):
        target = (landscape := kind(*arguments, **options)).target
        target.__class__ = AlteredFunction if kind is rb.Landscape else AlteredNetwork
        target.alter = alter
        return landscape

    return make


def with_plan(choice, **changes):
    return choice._replace(plan=replace(choice.plan, **changes))


def in_populations(kind, populations=2):
    """A kind of landscape that has several populations even at a small effort."""
    return altered(kind, partial(with_plan, populations=populations))


def valley(populations=2, stiffness=1.0):
    """Correlated weights, so that the chains turn their axes."""
    return in_populations(rb.Landscape, populations)(
        lambda w: stiffness * w.sum(1) ** 2, 3
    )


def network(relabel=False, **options):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(60, 3, generator=generator)
    y = (x[:, 0] > 0).long()
    y[0] ^= relabel
    model = nn.Sequential(
        nn.Linear(3, 4), nn.LayerNorm(4), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)
    )
    return in_populations(rb.NetworkLandscape)(
        model, x[:40], y[:40], holdout=(x[40:], y[40:]), device="cpu", **options
    )


def assert_same_samples(curve, other):
    for stage, twin in zip(curve._stages, other._stages, strict=True):
        np.testing.assert_equal(vars(stage), vars(twin))


@contextmanager
def interrupted(when):
    """Ctrl-C arrives after the first stage for which `when(stages)` holds."""
    advance = Progress.advance

    def watch(self, length):
        advance(self, length)
        if when(self._stages):
            signal.raise_signal(signal.SIGINT)

    # A job in the background starts with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Progress, "advance", watch)
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
