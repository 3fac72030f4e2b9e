"""Effective samples a second at β = 1,000: this sampler against the first release's."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import riskbook_lib as rb
from benchmarks import _cnn1, _timing
from riskbook_lib.networks.architectures import cnn1, cnn2
from riskbook_lib.networks.data import cifar10, mnist
from riskbook_lib.networks.samplers.layerwise.guide import separation
from riskbook_lib.networks.samplers.layerwise.trunk import Trunk

HERE = Path(__file__).parents[1]
BETA, CHAINS = 1000.0, 2  # the chains of one worker
WATCHED = 1000  # examples on which the trunk's separation is measured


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


def run_in(checkout: Path, job: dict[str, Any]) -> dict[str, Any]:
    """A process of its own has its own library and its own peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        torch.save(job, file := Path(folder) / "job.pt")
        subprocess.run(
            [sys.executable, HERE / "benchmarks" / "_sweeps.py", file],
            env=os.environ | {"PYTHONPATH": str(checkout.absolute())},
            check=True,
        )
        return dict(torch.load(file))


@torch.no_grad()
def measure(options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Each sampler's records, from one start that this sampler has cooled."""
    if options.network == "CNN1":
        model, [(x, y)] = cnn1(), mnist(options.scored, source=options.source)
    else:
        [unlabelled] = cifar10(256, part="train", shuffle=False)
        model, [(x, y)] = cnn2(unlabelled.x), cifar10(options.scored, part="test")
    watched = rb.NetworkLandscape(model, x[:WATCHED], y[:WATCHED], device="cpu")
    trunk, labels = Trunk(watched.target.scorer), y[:WATCHED]
    members = (labels == labels.unique()[:, None]).float()
    start = watched.target.prior_draws(
        CHAINS, torch.Generator().manual_seed(options.seed)
    )
    job = {"model": model, "examples": (x, y), "beta": BETA, "device": options.device}
    job |= {"trunk_weights": trunk.layout.dim, "start": start, "seed": options.seed + 1}
    cooled = run_in(HERE, job | {"warm_up": options.settle, "sweeps": 0})["end"]
    job |= {"start": cooled, "seed": options.seed + 2}
    job |= {"warm_up": options.warm_up, "sweeps": options.sweeps}
    checkouts = {"This": HERE, "First release": options.release}
    runs = {name: run_in(path, job) for name, path in checkouts.items() if path}
    for run in runs.values():
        run["risk"] = torch.cat(run["risks"]).double().numpy()
        separations = [separation(trunk.features(t), members) for t in run["trunks"]]
        run["separation"] = torch.stack(separations).double().numpy()
    return runs


def report(runs: dict[str, dict[str, Any]], aim: float) -> None:
    """A run too short for the trunk overstates its effective samples, but not jumps."""
    rows, rates = [], {name: {} for name in runs}
    for name, run in runs.items():
        seconds, jumps = run["seconds"], np.diff(run["separation"], axis=0)
        rows.append([name, f"{len(run['risks'])}", f"{seconds:.0f}"])
        for statistic in ("risk", "separation"):
            count = effective_samples(values := run[statistic])
            rows[-1] += [f"{values.mean():.3f} ± {values.std() / count**0.5:.3f}"]
            rows[-1] += [f"{count:.0f}"]
            rates[name][f"effective samples of the {statistic}"] = count / seconds
        rates[name]["squared jumps of the separation"] = (jumps**2).sum() / seconds
        rows[-1] += [f"{np.count_nonzero(jumps)}", f"{(jumps**2).sum():.4f}"]
        rows[-1] += [f"{run['gigabytes']:.1f}"]
    header = ["Sampler", "sweeps", "seconds", "risk", "effective", "separation"]
    header += ["effective", "jumps", "their sum of squares", "peak GB"]
    _timing.print_table(header, rows)

    memory = runs["This"]["gigabytes"]
    targets = [("Under 6 GB", f"{memory:.1f}", memory < 6)]
    for what, rate in rates.get("First release", {}).items():
        ratio = rates["This"][what] / rate if rate else np.inf
        targets.append((f"{aim} times the {what}", f"{ratio:.1f}", ratio >= aim))
    _timing.print_targets(targets)


def main() -> None:
    parser = _cnn1.options(__doc__)
    parser.add_argument("--release", type=Path, help="a checkout of commit 73b71d3")
    parser.add_argument("--network", default="CNN1", choices=["CNN1", "CNN2"])
    parser.add_argument("--scored", default=10_000, type=int)
    parser.add_argument("--settle", default=25, type=int, help="sweeps of cooling")
    parser.add_argument("--warm-up", default=8, type=int, help="sweeps of tuning")
    parser.add_argument("--sweeps", default=50, type=int, help="sweeps to measure")
    parser.add_argument("--save", type=Path, help="where to keep the records")
    parser.set_defaults(source="test")
    options = parser.parse_args()
    if options.release and not (options.release / "riskbook_lib").is_dir():
        parser.error("--release needs a checkout: git worktree add FOLDER 73b71d3")
    torch.set_num_threads(1)
    print(_timing.hardware(options.device))
    print(f"{options.network} on {options.scored:,} examples.", flush=True)
    runs = measure(options)
    if options.save:
        torch.save(runs, options.save)
    report(runs, 3 if (options.network, options.scored) == ("CNN1", 10_000) else 1.5)


if __name__ == "__main__":
    main()
