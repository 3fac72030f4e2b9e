"""Exact draws from a curved, skewed target must stay exact under every kernel."""

import pytest
import torch

import riskbook_lib as rb
from riskbook_lib.sampling.devices import normal_like, uniform_like
from riskbook_lib.sampling.likelihood import Boltzmann
from riskbook_lib.sampling.moves import kernels
from riskbook_lib.sampling.moves.kernels import State
from riskbook_lib.sampling.moves.modes import Gaussians, Modes
from riskbook_lib.sampling.run.plan import Settings

BETA = 1.5
CHAINS = 8000


def risk(x):
    return (x[:, 1] - 2 * x[:, 0] - x[:, 0] ** 2 / 2) ** 2 + x[:, 0].exp() / 4


def evaluate(x):
    a, b = x.T
    pull = 2 * (b - 2 * a - a**2 / 2)
    return State(x, risk(x), torch.stack([a.exp() / 4 - pull * (2 + a), pull], 1))


def misdirected(x):
    return evaluate(x)._replace(gradient=x.flip(1).sin())


def hmc(evaluate=evaluate, steps=3, fitted=False):
    def move(state, step, generator):
        gaussian = (-step, step + 0.3) if fitted else None
        state = evaluate(state.position)
        end = kernels.trajectory(
            state, evaluate, BETA, step, generator, steps, gaussian
        )
        return kernels.decide(state, end.state, end.log_ratio, generator)

    return move


def hop(state, step, generator):
    jump = (uniform_like(state.position, generator) - 0.5).sign() * step
    return kernels.hop(state, evaluate, BETA, jump, generator)


def subset(turned):
    def move(state, step, generator):
        axes = step.new_tensor([[0.6, 0.8], [-0.8, 0.6]]) if turned else None
        return kernels.subset_pcn(state, evaluate, BETA, step, generator, 0.3, axes)

    return move


def switch(state, step, generator):
    """Between three overlapping Gaussians that fit nothing."""
    made_up = Modes(
        step.new_tensor([[-0.9, -1.5], [0.3, 0.6], [0.0, -0.3]]),
        step.new_tensor([0.0, 0.3, 0.1]),
        step.new_zeros(3, 2),
        step.new_tensor([[0.6, 0.8], [-0.8, 0.6]]).expand(3, 2, 2),
        step.new_tensor([[0.5, 2.0], [3.0, 9.0], [6.0, 1.0]]),
    )
    return kernels.switch_mode(state, evaluate, BETA, made_up.at(BETA), generator)


MOVES = {
    "metropolis": lambda s, step, g: kernels.metropolis(s, evaluate, BETA, step, g),
    "pcn": lambda s, step, g: kernels.pcn(s, evaluate, BETA, step, g),
    "hmc": hmc(),
    "hmc about a fitted Gaussian": hmc(fitted=True),
    "hmc with a wrong gradient": hmc(misdirected, steps=1),
    "hop": hop,
    "subset": subset(turned=False),
    "subset along other axes": subset(turned=True),
    "switch": switch,
    "rescale": lambda s, step, g: kernels.rescale(s, evaluate, BETA, step, g, -step),
    "dilate": lambda s, step, g: kernels.dilate(s, evaluate, BETA, step, g),
}


def exact_draws(generator, dtype):
    """By rejection from the prior."""
    like = torch.empty(8 * CHAINS, 2, dtype=dtype, device=generator.device)
    x = normal_like(like, generator)
    return x[uniform_like(x[:, 0], generator) < (-BETA * risk(x)).exp()][:CHAINS]


def drift(before, after):
    """The largest change in the mean of several statistics, in standard errors."""

    def statistics(x):
        return torch.cat([x, x**2, x.prod(1, keepdim=True), risk(x)[:, None]], 1)

    change = statistics(after) - statistics(before)
    return float((change.mean(0) / change.std(0) * CHAINS**0.5).abs().max())


def drift_under(move, device="cpu", dtype=torch.float64):
    generator = torch.Generator(device).manual_seed(0)
    start = exact_draws(generator, dtype)
    state, step = evaluate(start), start.new_tensor([0.3, 0.5])
    for _ in range(12):
        state, accepted = move(state, step, generator)
    assert accepted.float().mean() > 0.1
    assert torch.allclose(state.risk, risk(state.position))
    return drift(start, state.position)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", MOVES)
def test_the_target_is_invariant(name, dtype, device):
    if device.type == "mps" and dtype == torch.float64:
        pytest.skip("MPS has no float64")
    assert drift_under(MOVES[name], device, dtype) < 4


@pytest.mark.parametrize("name", MOVES)
def test_a_kernel_that_forgets_the_prior_fails_that_test(name, monkeypatch):
    monkeypatch.setattr(kernels, "gaussian_cost", lambda old, new: 0 * old[:, 0])
    monkeypatch.setattr(
        kernels, "rotate_towards_prior", lambda x, a, g: x + a * normal_like(x, g)
    )
    leapfrog = kernels.leapfrog

    def no_work(*arguments):
        end, work = leapfrog(*arguments)
        return end, 0 * work

    monkeypatch.setattr(kernels, "leapfrog", no_work)
    assert drift_under(MOVES[name]) > 8


def test_a_switch_that_forgets_the_change_of_volume_fails_that_test(monkeypatch):
    at = Modes.at

    def same_volumes(modes, beta):
        return at(modes, beta)._replace(log_volumes=0 * modes.risks)

    monkeypatch.setattr(Modes, "at", same_volumes)
    assert drift_under(switch) > 8


def test_a_switch_that_may_land_in_a_third_mode_fails_that_test(monkeypatch):
    place, locate, aims = Gaussians.place, Gaussians.locate, []

    def noting_the_aim(modes, labels, offsets):
        aims.append(labels)
        return place(modes, labels, offsets)

    monkeypatch.setattr(Gaussians, "place", noting_the_aim)
    monkeypatch.setattr(
        Gaussians, "locate", lambda *given: (aims.pop(),) if aims else locate(*given)
    )
    assert drift_under(switch) > 8


def test_the_work_of_the_kicks_is_the_growth_of_the_gaussian_energy():
    generator = torch.Generator().manual_seed(0)
    blocks = [
        torch.randn(5, n, generator=generator, dtype=torch.float64) for n in (2, 3)
    ]
    momenta = [block.flip(0) for block in blocks]  # which leapfrog changes in place

    def energy(blocks):
        return torch.cat([*blocks, *momenta], 1).square().sum(1) / 2

    before, angles = energy(blocks), [block.abs() / 4 for block in blocks]
    end, work = kernels.leapfrog(
        blocks, momenta, angles, lambda _, x: [x[0].sin(), x[1] ** 2], 4
    )
    assert work.abs().min() > 0.01
    torch.testing.assert_close(work, energy(end) - before)


def test_a_diverged_trajectory_is_rejected():
    generator = torch.Generator().manual_seed(0)
    state = evaluate(exact_draws(generator, torch.float64)[:50])
    end = kernels.trajectory(state, evaluate, 1e300, torch.tensor(1.0), generator, 3)
    after, accepted = kernels.decide(state, end.state, end.log_ratio, generator)
    assert not accepted.any()
    assert torch.equal(after.position, state.position)


@pytest.mark.parametrize("kernel", ["auto", "metropolis", "pcn", "hmc"])
def test_tuning_and_turning_the_axes_keep_the_target(kernel):
    generator = torch.Generator().manual_seed(0)
    start = exact_draws(generator, torch.float64)
    landscape, best = rb.Landscape(risk, 2), start[0]
    chosen = landscape.target.choose(Settings(0, 1.0, kernel, CHAINS, best.numpy()))
    chains = chosen.chains(landscape.target, CHAINS, generator)
    chains.best_known = best
    chains.restart(start)
    for _ in range(3):
        chains.sweep(Boltzmann(BETA), record=False)
        chains.end_stage()
    assert "axes" in chains.fitted
    assert torch.allclose(chains.risks, risk(chains.position()))
    assert drift(start, chains.position()) < 4
