"""Networks so small that plain draws from the prior give exact answers."""

import functools
from dataclasses import replace

import torch
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks.samplers import choice
from riskbook_lib.sampling.devices import resolve_device
from riskbook_lib.sampling.moves.kernels import leapfrog
from riskbook_lib.sampling.run.plan import Settings

EXAMPLES = 8
DEVICES = sorted({"cpu", resolve_device("auto").type})


def conv(channels):
    return [nn.Conv2d(1, channels, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]


def dense(inputs, bias=True, units=4):
    return [nn.Linear(inputs, units, bias), nn.ReLU(), nn.Linear(units, 3, bias)]


MODELS = {
    "wide": lambda: nn.Sequential(*conv(3), *dense(12)),
    "roomy": lambda: nn.Sequential(*conv(3), *dense(12, units=24)),
    "narrow": lambda: nn.Sequential(*conv(1), *dense(4, bias=False)),
    "one dense layer": lambda: nn.Sequential(*conv(3), nn.Linear(12, 3)),
    "no trunk": lambda: nn.Sequential(
        nn.Flatten(), nn.Linear(25, 3), nn.Tanh(), *dense(3), nn.Softmax(1)
    ),
}


@functools.cache
def landscape(name, loss="zero-one", device="cpu"):
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(EXAMPLES) % 3
    x = torch.randn(3, 1, 5, 5, generator=generator)[y]
    x += 0.5 * torch.randn(x.shape, generator=generator)
    return rb.NetworkLandscape(
        MODELS[name](), x, y, holdout=(x.flip(0), y), loss=loss, device=device
    )


def forget_the_work(monkeypatch, module):
    """Break the module's trajectories, by leaving their work out of the test."""

    def careless(*arguments):
        end, work = leapfrog(*arguments)
        return end, 0 * work

    monkeypatch.setattr(module, "leapfrog", careless)


def retuned(chosen, **changes):
    """With changes to the settings of a layer-by-layer sampler, or of its sweep."""
    sampler = chosen.sampler
    own = {name: changes.pop(name) for name in vars(sampler).keys() & changes.keys()}
    sweep = replace(sampler.sweep, **changes)
    return chosen._replace(sampler=replace(sampler, sweep=sweep, **own))


@torch.no_grad()
def chains_at(problem, start, kernel="auto", **changes):
    """One chain for each row of `start`. By default they move layer by layer."""
    target, settings = problem.target, Settings(0, 1.0, kernel)
    chosen = target.choose(settings)
    if kernel == "auto":
        chosen = retuned(choice.layerwise(target.scorer, settings), **changes)
    generator = torch.Generator(problem.device).manual_seed(2)
    chains = chosen.chains(target, len(start), generator)
    chains.restart(start)
    return chains


@functools.cache
@torch.no_grad()
def prior_risks(problem):
    """The scored and the held-out risk of 200,000 draws."""
    scorer, device = problem.target.scorer, problem.device
    generator = torch.Generator(device).manual_seed(3)
    draws = torch.randn(200_000, problem.dim, generator=generator, device=device)
    return scorer.risk(draws).cpu().double(), problem.target.holdout_risk(
        draws
    ).cpu().double()
