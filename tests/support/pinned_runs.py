"""A small run for each kind of chains, stopped half-way to give a checkpoint fixture.

`python pinned_runs.py FOLDER` writes them. Those in tests/release/checkpoints-1 came
from commit 73b71d3, and those in checkpoints-2 from c67327b.
Never write over the fixtures of a format that has been released.
"""

import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks.annealed import annealed_risks


def valley(**options):
    return rb.Landscape(lambda w: w.sum(1) ** 2 / 2, 3, **options)


def network(count, *layers, **options):
    """Half the examples are scored, and half held out."""
    x = torch.randn(2 * count, 2, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 0).long()
    model, holdout = nn.Sequential(*layers), (x[count:], y[count:])
    return rb.NetworkLandscape(
        model, x[:count], y[:count], holdout=holdout, device="cpu", **options
    )


def with_trunk(count=12, width=3, **options):
    trunk = nn.Linear(2, width), nn.LayerNorm(width)
    head = nn.Linear(width, 3), nn.ReLU(), nn.Linear(3, 2)
    return network(count, *trunk, *head, **options)


def guided():
    """Large enough for two populations, and for a guided trunk."""
    trunk = nn.Linear(2, 260), nn.Softsign(), nn.Linear(260, 3), nn.Softsign()
    return network(130, *trunk, nn.Linear(3, 2))


def wide():
    return network(3, nn.Linear(2, 513), nn.ReLU(), nn.Linear(513, 2))


PLAIN = {"beta_max": 3, "effort": 0.004}
RUNS = {  # the landscape, the arguments, and whether it stops in the reverse run
    "hmc": (valley, PLAIN, False),
    "hmc-smooth": (lambda: valley(smooth=True), PLAIN, True),
    "pcn": (valley, PLAIN | {"kernel": "pcn"}, False),
    "metropolis": (valley, PLAIN | {"kernel": "metropolis"}, True),
    "best-known": (valley, PLAIN | {"best_known": 0.0}, True),
    "all-weights": (
        lambda: with_trunk(loss="cross-entropy"),
        {"beta_max": 3, "effort": 0.1},
        False,
    ),
    "minibatch": (
        with_trunk,
        {"beta_max": 8, "effort": 0.1, "kernel": "minibatch"},
        False,
    ),
    "layerwise": (with_trunk, {"beta_max": 8, "effort": 0.2}, True),
    "guided": (guided, {"beta_max": 8, "effort": 1}, False),
    "wide": (wide, {"beta_max": 4, "effort": 0.2}, False),
}


def version_space(**options):
    landscape = network(3, nn.Linear(2, 24), nn.ReLU(), nn.Linear(24, 2))
    space = rb.version_space(landscape, effort=0.5, chains=4, **options)
    return torch.cat([space.draws.flatten(), torch.tensor(space.by_chain).flatten()])


OTHER_METHODS = {  # which have checkpoints from version 2 on
    "sample": partial(rb.sample, with_trunk(), 4, effort=0.3, chains=8),
    "version-space": version_space,
    "annealed": partial(annealed_risks, with_trunk(), [1, 2, 3], chains=3, sweeps=1),
}


def write(run, path, heating=False):
    def stop_half_way(descriptor):
        if path.exists():
            with np.load(path) as file:
                if file["heating"][-1] if heating else len(file["beta"]) >= 2:
                    raise KeyboardInterrupt

    with mock.patch.object(os, "fsync", stop_half_way), suppress(KeyboardInterrupt):
        run(checkpoint=path)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with mock.patch("riskbook_lib.sampling.run.checkpoint._WORK_PER_WRITE", 0):
        for name, (landscape, options, heating) in RUNS.items():
            run = partial(rb.risk_entropy, landscape(), **options)
            write(run, folder / f"{name}.npz", heating)
        for name, run in OTHER_METHODS.items():
            write(run, folder / f"{name}.npz")
