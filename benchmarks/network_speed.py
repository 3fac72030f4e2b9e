"""How fast a large network's risk and trunk mix at β = 1,000."""

import argparse

import numpy as np
import torch

import riskbook_lib as rb
from benchmarks import _cnn1, _timing
from riskbook_lib.networks.architectures import cnn1, cnn2
from riskbook_lib.networks.data import cifar10, mnist
from riskbook_lib.sampling.devices import to_numpy
from riskbook_lib.sampling.likelihood import Boltzmann

BETA, CHAINS = 1000.0, 2  # the chains of one worker


def effective_samples(records: np.ndarray) -> float:
    """Of records (time, chains), by Geyer's initial positive sequence.

    Deviations are from the mean of all chains, so chains that disagree count as slow.
    """
    count, deviations = len(records), records - records.mean()
    lags = range(count - count % 2)
    covariances = [(deviations[: count - k] * deviations[k:]).sum() for k in lags]
    if not covariances[0]:
        return 1.0
    pairs = np.reshape(covariances, (-1, 2)).sum(1) / covariances[0]
    time = 2 * pairs[np.minimum.accumulate(pairs) > 0].sum() - 1
    return float(records.size / max(time, 1))


@torch.no_grad()
def measure(options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray, float]:
    """The risks and the trunk's statistic, as (records, chains), and their seconds."""
    if options.network == "CNN1":
        model, [(x, y)] = cnn1(), mnist(options.scored, source=options.source)
    else:
        [unlabelled] = cifar10(256, part="train", shuffle=False)
        model, [(x, y)] = cnn2(unlabelled.x), cifar10(options.scored, part="test")
    landscape = rb.NetworkLandscape(model, x, y, device=options.device)
    chains = _cnn1.layerwise_chains(landscape, CHAINS, options)
    for _ in range(options.burn_in):
        chains.sweep(Boltzmann(BETA), record=False)
    began = _timing.clock(options.device)
    sweeps = [chains.sweep(Boltzmann(BETA), record=True) for _ in range(options.sweeps)]
    seconds = _timing.clock(options.device) - began
    risks = torch.cat([sweep["risk"] for sweep in sweeps])
    trunks = torch.stack([sweep["trunk"][-1] for sweep in sweeps])
    return to_numpy(risks), to_numpy(trunks), seconds


def main() -> None:
    parser = _cnn1.options(__doc__)
    parser.add_argument("--network", default="CNN1", choices=["CNN1", "CNN2"])
    parser.add_argument("--scored", default=10_000, type=int)
    parser.add_argument("--burn-in", default=33, type=int, help="sweeps to discard")
    parser.add_argument("--sweeps", default=50, type=int, help="sweeps to measure")
    parser.set_defaults(source="test")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(_timing.hardware(options.device))
    print(f"{options.network} on {options.scored:,} examples.", flush=True)
    risks, trunks, seconds = measure(options)
    # A run too short for the trunk overstates its effective samples, but not its jumps.
    jumps = np.diff(trunks, axis=0)
    figures = {
        "Seconds a sweep": f"{seconds / options.sweeps:.2f}",
        "Effective samples of the risk": f"{effective_samples(risks):.0f}",
        "Jumps of the trunk": f"{np.count_nonzero(jumps)}",
        "Their squares, a second": f"{(jumps**2).sum() / seconds:.2g}",
    }
    _timing.print_table(list(figures), [list(figures.values())])
    memory = _cnn1.peak_gigabytes(options.device)
    _timing.print_targets([("Under 6 GB", f"{memory:.1f}", memory < 6)])


if __name__ == "__main__":
    main()
