"""CNN1, 1,000 digits, β = 300: time from the prior to a mean risk below 0.5."""

import argparse
import math
from collections.abc import Callable, Iterator

import torch

import riskbook_lib as rb
from benchmarks import _cnn1, _timing
from riskbook_lib.sampling.likelihood import Boltzmann
from riskbook_lib.sampling.moves import kernels

BETA, GOAL, FACTOR = 300.0, 0.5, 50

Method = Callable[[rb.NetworkLandscape, argparse.Namespace], Iterator[float]]


def layerwise(
    landscape: rb.NetworkLandscape, options: argparse.Namespace
) -> Iterator[float]:
    chains = _cnn1.layerwise_chains(landscape, options.chains, options)
    while True:
        chains.sweep(Boltzmann(BETA), record=False)
        yield float(chains.risks.mean())


def pcn(landscape: rb.NetworkLandscape, options: argparse.Namespace) -> Iterator[float]:
    """All weights at once, with each chain's step steered to accept a quarter."""

    def evaluate(position: torch.Tensor) -> kernels.State:
        return kernels.State(position, landscape.target.risk(position))

    generator = _cnn1.generator(options)
    state = evaluate(landscape.target.prior_draws(options.chains, generator))
    step = torch.full_like(state.risk, 0.1)
    while True:
        state, accepted = kernels.pcn(state, evaluate, BETA, step[:, None], generator)
        step = (step * torch.exp(0.1 * (accepted.float() - 0.25))).clamp(
            max=math.pi / 2
        )
        yield float(state.risk.mean())


@torch.no_grad()
def main() -> None:
    parser = _cnn1.options(__doc__)
    parser.add_argument("--scored", default=1000, type=int)
    parser.add_argument("--chains", default=4, type=int)
    parser.add_argument(
        "--patience", default=100, type=float, help="stop pCN at this many times ours"
    )
    options = parser.parse_args()
    _cnn1.announce(options)
    landscape = _cnn1.landscape(options, options.scored)

    def race(method: Method, limit: float) -> tuple[float, int, float]:
        began = _timing.clock(options.device)
        risks = method(landscape, options)
        for steps, risk in enumerate(risks, 1):
            seconds = _timing.clock(options.device) - began
            if risk < GOAL or seconds > limit:
                return seconds, steps, risk
        raise AssertionError("the chains never stop")

    ours = race(layerwise, math.inf)
    theirs = race(pcn, options.patience * ours[0])
    _timing.print_table(
        [f"{options.chains} chains", "seconds", "sweeps or steps", "mean risk reached"],
        [
            (name, f"{seconds:.1f}", f"{steps:,}", f"{risk:.3f}")
            for name, (seconds, steps, risk) in [
                ("layer by layer", ours),
                ("pCN", theirs),
            ]
        ],
    )
    ratio = theirs[0] / ours[0]
    found = f"{'' if theirs[2] < GOAL else 'more than '}{ratio:.0f} times"
    _timing.print_targets([(f"{FACTOR} times sooner than pCN", found, ratio >= FACTOR)])


if __name__ == "__main__":
    main()
