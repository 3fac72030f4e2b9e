"""Kernel launches in one sweep, on an emulated GPU, by the plain and the fast path.

A launch costs a GPU several microseconds however little it does. So more chains are
nearly free if they add no launches. A graph is one launch, and nothing here is fused.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import torch
from torch import nn

import riskbook_lib as rb
from benchmarks import _cnn1, _timing
from benchmarks.fast_path import plain_path
from riskbook_lib.networks.architectures import cnn1, cnn2
from riskbook_lib.networks.data import mnist
from riskbook_lib.sampling.likelihood import Boltzmann
from riskbook_lib.sampling.run.plan import Settings
from riskbook_lib.sampling.target import Target

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from emulated_gpu import EmulatedGPU  # noqa: E402

BETA, FACTOR, MOST_GROWTH = 10.0, 4, 1.5


def landscapes(options: argparse.Namespace) -> dict[str, tuple[partial, str]]:
    [(x, y)] = mnist(max(options.digits, 256), source=options.source)
    scored = x[: options.digits], y[: options.digits]
    first = partial(rb.NetworkLandscape, cnn1(), *scored)
    small = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
    return {
        "A bowl, by HMC": (
            partial(rb.Landscape, lambda w: w.square().sum(1), 200),
            "hmc",
        ),
        "A 4-16-3 network, layer by layer": (
            partial(
                rb.NetworkLandscape, small, x.flatten(1)[:100, 404:408], y[:100] % 3
            ),
            "auto",
        ),
        "CNN1, layer by layer": (first, "auto"),
        "CNN2, layer by layer": (
            partial(rb.NetworkLandscape, cnn2(x), *scored),
            "auto",
        ),
        "CNN1, by pCN": (first, "pcn"),
        "CNN1, by minibatches": (first, "minibatch"),
    }


@torch.no_grad()
def count(
    gpu: EmulatedGPU, target: Target, kernel: str, chains: int
) -> tuple[int, int]:
    """Launches, and waits for the GPU, over all of the run's populations."""
    chosen = target.choose(Settings(0, 1.0, kernel, chains))
    generator, launches, waits = torch.Generator(target.device).manual_seed(0), 0, 0
    for index in range(chosen.plan.populations):
        batch = chosen.chains(target, len(chosen.plan.labels(index)), generator)
        batch.restart(target.prior_draws(batch.count, generator))
        batch.sweep(Boltzmann(BETA), record=True)  # which makes any graphs
        gpu.launches.clear()
        gpu.syncs.clear()
        batch.sweep(Boltzmann(BETA), record=True)
        launches, waits = launches + gpu.launches.total(), waits + gpu.syncs.total()
    return launches, waits


def main() -> None:
    parser = _cnn1.options(__doc__)
    parser.add_argument("--digits", default=300, type=int)
    parser.add_argument("--chains", default=4, type=int, help="and four times more")
    parser.add_argument("--only", default="", help="rows whose name holds this")
    options = parser.parse_args()
    print(f"An emulated H100, torch {torch.__version__}, {options.digits} digits.")
    few, many = options.chains, FACTOR * options.chains
    rows, growths = [], []
    for name, (make, kernel) in landscapes(options).items():
        if options.only not in name:
            continue
        with EmulatedGPU(memory=80 * 2**30) as gpu:
            target = make(device="cuda").target
            usual = target.choose(Settings(0, 1.0, kernel)).plan.chains
            with plain_path():
                plain, _ = count(gpu, target, kernel, few)
            (fewer, _), (more, waits) = (
                count(gpu, target, kernel, n) for n in (few, many)
            )
        growths.append(more / fewer)
        rows.append([name, *(f"{n:,}" for n in (plain, fewer, more, waits, usual))])
    header = [
        f"Plain, {few} chains",
        "Fast",
        f"{many} chains",
        "Waits",
        "Default chains",
    ]
    _timing.print_table(["", *header], rows)
    aim = f"{FACTOR} times the chains take at most {MOST_GROWTH} times the launches"
    _timing.print_targets([(aim, f"{max(growths):.2f}", max(growths) <= MOST_GROWTH)])


if __name__ == "__main__":
    main()
