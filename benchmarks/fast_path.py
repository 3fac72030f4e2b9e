"""A CUDA card's fast path, against its plain path and against one core."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import torch
from torch import nn

import riskbook_lib as rb
from benchmarks import _cnn1, _timing
from riskbook_lib.sampling.devices import full_precision
from riskbook_lib.sampling.fast.path import SWITCH
from riskbook_lib.sampling.likelihood import Boltzmann

Target = tuple[str, str, bool]
SWEEP_CHAINS = {"CNN1": 8, "CNN2": 4}
CURVES = {  # the network, its labels, the effort and the chains
    "CNN1": ("CNN1", "real", 5.0, 8),
    "CNN2": ("CNN2", "real", 20.0, 4),
    "MLP": ("MLP", "real", 1.0, None),
    "CNN2, teacher": ("CNN2", "teacher", 1.0, None),
    "CNN2, random": ("CNN2", "random", 1.0, None),
}


@contextmanager
def plain_path() -> Iterator[None]:
    with mock.patch.dict(os.environ, {SWITCH: "0"}):
        yield


@torch.no_grad()
def sweep_seconds(name: str, options: argparse.Namespace) -> float:
    landscape = _cnn1.paper_problem(name, "real", options)
    likelihood, device = Boltzmann(options.beta), options.device
    with full_precision(device):
        chains = _cnn1.layerwise_chains(landscape, SWEEP_CHAINS[name], options)
        for _ in range(2):  # stages, as the trunk's precision is chosen between them
            for record in [False] * options.sweeps + [True]:
                chains.sweep(likelihood, record)
            chains.end_stage()
        began = _timing.clock(device)
        for _ in range(options.sweeps):
            chains.sweep(likelihood, record=True)
        chains.end_stage()
        seconds = (_timing.clock(device) - began) / options.sweeps
    print(f"{name}: {seconds:.3f} s a sweep. {chains.path.verdicts}", flush=True)
    return seconds


def sweeps(options: argparse.Namespace) -> Iterator[Target]:
    for name in SWEEP_CHAINS:
        with plain_path():
            plain = sweep_seconds(name, options)
        ratio = plain / sweep_seconds(name, options)
        yield f"A sweep of {name}, 4 times faster", f"{ratio:.1f}", ratio >= 4


def small(options: argparse.Namespace) -> Iterator[Target]:
    generator = torch.Generator().manual_seed(options.seed)
    x, y = torch.randn(100, 4, generator=generator), torch.arange(100) % 3
    x += 2 * nn.functional.one_hot(y, 4)
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
    for loss in "zero-one", "cross-entropy":
        seconds, beta = [], options.beta / 10
        for device in options.device, "cpu":
            landscape = rb.NetworkLandscape(model, x, y, loss=loss, device=device)
            curve = rb.risk_entropy(landscape, beta, effort=options.effort)
            seconds.append(curve.info["seconds"])
            print(
                device, loss, curve.log_partition(beta), curve.info["path"], flush=True
            )
        found = f"{seconds[0]:.1f} s, against {seconds[1]:.1f}"
        yield f"4-16-3, {loss}: sooner than one core", found, seconds[0] < seconds[1]


def curves(options: argparse.Namespace) -> Iterator[Target]:
    minutes = 0.0
    for name, (network, labels, effort, chains) in CURVES.items():
        curve = rb.risk_entropy(
            _cnn1.paper_problem(network, labels, options),
            options.beta,
            effort=effort * options.effort,
            chains=chains,
            seed=options.seed,
        )
        minutes += curve.info["seconds"] / 60
        found = curve.log_partition(options.beta)
        print(
            f"{name}: {found}, after {minutes:.1f} min. {curve.info['path']}",
            flush=True,
        )
        reached = curve.beta_trusted
        yield f"{name} trusted throughout", f"{reached:.0f}", reached >= options.beta
    yield "All five in 6 minutes", f"{minutes:.1f}", minutes <= 6


def main() -> None:
    parts = {part.__name__: part for part in (sweeps, small, curves)}
    parser = _cnn1.options(__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--scored", type=int, help="examples; all of them by default")
    parser.add_argument("--beta", default=1000.0, type=float)
    parser.add_argument("--effort", default=1.0, type=float)
    parser.add_argument("--sweeps", default=6, type=int)
    parser.set_defaults(source="test")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(_timing.hardware(options.device), flush=True)
    _timing.print_targets(
        [row for name in options.only for row in parts[name](options)]
    )


if __name__ == "__main__":
    main()
