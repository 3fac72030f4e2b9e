"""The problems that the network benchmarks share, above all CNN1 on MNIST."""

import argparse
import math
import sys

import torch

import riskbook_lib as rb
from benchmarks import _timing
from riskbook_lib.networks.architectures import cnn1, cnn2, mlp
from riskbook_lib.networks.data import cifar10, mnist
from riskbook_lib.publishing import teacher_labels
from riskbook_lib.sampling.devices import resolve_device
from riskbook_lib.sampling.moves.chains import Chains
from riskbook_lib.sampling.run.plan import Settings


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", type=resolve_device)
    parser.add_argument("--seed", default=0, type=int)
    sources = ["builtin", "test", "full"]
    parser.add_argument("--source", default="builtin", choices=sources)
    return parser


def landscape(
    options: argparse.Namespace, scored: int, held_out: int = 0
) -> rb.NetworkLandscape:
    sizes = (scored, held_out) if held_out else (scored,)
    examples, *others = mnist(*sizes, source=options.source, seed=options.seed)
    holdout = others[0] if others else None
    return rb.NetworkLandscape(
        cnn1(), *examples, holdout=holdout, device=options.device
    )


def paper_problem(
    network: str, labels: str, options: argparse.Namespace
) -> rb.NetworkLandscape:
    """CNN1 on 10,000 digits, or CNN2 or the MLP on 9,000 images, or on fewer."""
    if network == "CNN1":
        return landscape(options, options.scored or 10_000)
    [unlabelled] = cifar10(256, part="train", shuffle=False)
    [(x, y)] = cifar10(options.scored or 9000, part="test", shuffle=False)
    if labels == "teacher":
        y = teacher_labels()[: len(y)]
    elif labels == "random":
        y = torch.randint(10, y.shape, generator=torch.Generator().manual_seed(1))
    model = cnn2(unlabelled.x) if network == "CNN2" else mlp()
    return rb.NetworkLandscape(model, x, y, device=options.device)


def generator(options: argparse.Namespace) -> torch.Generator:
    return torch.Generator(options.device).manual_seed(options.seed)


def layerwise_chains(
    landscape: rb.NetworkLandscape, count: int, options: argparse.Namespace
) -> Chains:
    """One batch of chains, drawn from the prior."""
    target, source = landscape.target, generator(options)
    chains = target.choose(Settings(options.seed, 1.0)).chains(target, count, source)
    chains.restart(landscape.target.prior_draws(count, source))
    return chains


def announce(options: argparse.Namespace) -> None:
    print(_timing.hardware(options.device), end=" ")
    print(f"Digits: {options.source}. Seed {options.seed}.", flush=True)


def peak_gigabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    if sys.platform == "win32":  # which has no such record in the standard library
        return math.nan
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9
