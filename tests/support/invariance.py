"""Whether a layer-by-layer move keeps exact draws exact."""

import functools

import torch
from tiny_networks import chains_at

from riskbook_lib.networks.samplers.layerwise import moves
from riskbook_lib.networks.samplers.layerwise.likelihoods import Annealed, PerfectFit
from riskbook_lib.sampling.likelihood import Boltzmann

BETA, CHAINS = 8.0, 1200
FACTORS = {  # of the risk, written apart from the library's
    Boltzmann(BETA): lambda risk: torch.exp(-BETA * risk),
    Annealed(3.0): lambda risk: (1 - risk) ** 3,
    PerfectFit(10.0): lambda risk: risk == 0,
}


def chance_of_error(outputs, y):
    return 1 - outputs.softmax(1).gather(1, y[:, None])[:, 0]


@functools.cache
@torch.no_grad()
def exact_draws(problem, likelihood=Boltzmann(BETA)):  # noqa: B008
    """Rejection sampling from the prior, which shares no code with the moves."""
    generator = torch.Generator(problem.device).manual_seed(1)
    options = {"generator": generator, "device": problem.device}
    kept = []
    while sum(map(len, kept)) < CHAINS:
        draws = torch.randn(20_000, problem.dim, **options)
        chance = FACTORS[likelihood](problem.target.scorer.risk(draws))
        kept.append(draws[torch.rand(len(draws), **options) < chance])
    return torch.cat(kept)[:CHAINS]


def make(chains, name, likelihood=Boltzmann(BETA)):  # noqa: B008
    move = {"trunk": moves.TRUNK, "joint": moves.JOINT}.get(name, moves.head_move(name))
    return chains.make(move, chains.tuning(likelihood))


def summaries(problem, position):
    """The risk, and the size of each parameter, for each chain."""
    parts = problem.target.scorer.layout.split(position).values()
    sizes = [part.flatten(1).square().mean(1) for part in parts]
    return torch.stack([problem.target.scorer.risk(position), *sizes])


@torch.no_grad()
def drift(problem, move, likelihood=Boltzmann(BETA), fast=(), **options):  # noqa: B008
    """The largest change of a summary in standard errors, and which weights moved."""
    start = exact_draws(problem, likelihood)
    chains = chains_at(problem, start, **options)
    for _ in range(4):
        make(chains, move, likelihood)
        if move == "joint":
            chains.adapt()  # to thousands of chains, so it biases none
    assert all(map(chains.path.is_fast, fast)), chains.path.verdicts
    end = chains.position()
    change = summaries(problem, end) - summaries(problem, start)
    scores = change.mean(1) / (change.std(1) / CHAINS**0.5 + 1e-6)
    cached = torch.isclose(chains.risks, problem.target.scorer.risk(end), atol=1e-4)
    assert cached.float().mean() > 0.995  # dead units can tie two classes
    return float(scores.abs().max()), ((end - start).abs() > 1e-3).float().mean(0)
