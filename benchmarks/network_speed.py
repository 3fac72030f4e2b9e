"""How far a large network's trunk travels in a second, at one temperature."""

import argparse

import numpy as np
import torch

from benchmarks import _cnn1, _timing
from riskbook_lib.sampling.devices import full_precision, to_numpy
from riskbook_lib.sampling.likelihood import Boltzmann

CHAINS = 2  # of one worker
STAGE = [False, True, True, True]  # which sweeps are recorded, at effort 1


@torch.no_grad()
def measure(options: argparse.Namespace) -> tuple[np.ndarray, float]:
    """Each sweep's mean squared change of a whitened weight, and their seconds."""
    landscape = _cnn1.paper_problem(options.network, "real", options)
    chains, jumps = _cnn1.layerwise_chains(landscape, CHAINS, options), []
    for stage in range(-options.burn_in, options.stages):
        if stage == 0:
            began, jumps = _timing.clock(options.device), []
        for record in STAGE:
            before = chains.state.trunk
            chains.sweep(Boltzmann(options.beta), record)
            jumps.append((chains.state.trunk - before).square().mean(1))
        chains.end_stage()
    return to_numpy(torch.cat(jumps)), _timing.clock(options.device) - began


def main() -> None:
    parser = _cnn1.options(__doc__)
    parser.add_argument("--network", default="CNN1", choices=["CNN1", "CNN2"])
    parser.add_argument("--scored", type=int, help="examples; all of them by default")
    parser.add_argument("--beta", default=1000.0, type=float)
    parser.add_argument("--burn-in", default=8, type=int, help="stages to discard")
    parser.add_argument("--stages", default=30, type=int, help="stages to measure")
    parser.set_defaults(source="test")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(_timing.hardware(options.device), flush=True)
    with full_precision(options.device):
        jumps, seconds = measure(options)
    travel, error = jumps.sum() / seconds, jumps.std() * len(jumps) ** 0.5 / seconds
    figures = {
        "Seconds a sweep": f"{CHAINS * seconds / len(jumps):.2f}",
        "Moves of the trunk": f"{np.count_nonzero(jumps)} of {len(jumps)}",
        "Squared travel a second": f"{travel:.3g} ± {error:.2g}",
    }
    _timing.print_table(list(figures), [list(figures.values())])
    memory = _cnn1.peak_gigabytes(options.device)
    _timing.print_targets([("Under 6 GB", f"{memory:.1f}", memory < 6)])


if __name__ == "__main__":
    main()
