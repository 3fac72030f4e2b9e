"""Time the sweeps of whichever riskbook is on the path: this one or the first release.

It is run as a script, on a file that holds the job and then receives the results.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

import riskbook_lib as rb
from benchmarks._cnn1 import peak_gigabytes
from benchmarks._timing import clock

_FIRST_RELEASE = "riskbook_lib.networks.layerwise"
_Sampler = tuple[Any, Callable[[bool], Tensor], Callable[[], Tensor]]


def _sampler(
    landscape: Any, count: int, beta: float, generator: torch.Generator
) -> _Sampler:
    """The chains, a sweep that gives their risks, and a reader of their position."""
    if find_spec(_FIRST_RELEASE):
        kind = import_module(_FIRST_RELEASE).LayerwiseChains
        old = kind(landscape.target.scorer, 1.0, generator, count)
        return old, lambda record: old.sweep(beta, record).risks, old._position
    from riskbook_lib.sampling.likelihood import Boltzmann
    from riskbook_lib.sampling.run.plan import Settings

    new = landscape.target.make_chains(
        landscape.target.plan(Settings(0, 1.0)), count, generator
    )
    return new, lambda record: new.sweep(Boltzmann(beta), record)["risk"], new.position


@torch.no_grad()
def _run(job: dict[str, Any]) -> dict[str, Any]:
    device = job["device"]
    landscape = rb.NetworkLandscape(job["model"], *job["examples"], device=device)
    generator = torch.Generator(device).manual_seed(job["seed"])
    start = job["start"].to(device)
    chains, sweep, position = _sampler(landscape, len(start), job["beta"], generator)
    chains.restart(start)
    for _ in range(job["warm_up"]):
        sweep(False)
    seconds, risks, trunks = 0.0, [], []
    for _ in range(job["sweeps"]):
        began = clock(device)
        risks.append(sweep(True).cpu())
        seconds += clock(device) - began
        trunks.append(position()[:, : job["trunk_weights"]].cpu().clone())
    return {
        "seconds": seconds,
        "gigabytes": peak_gigabytes(device),
        "risks": risks,
        "trunks": trunks,
        "end": position().cpu(),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.save(_run(torch.load(sys.argv[1], weights_only=False)), sys.argv[1])
