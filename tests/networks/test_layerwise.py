"""Each layer-by-layer move must keep exact draws exact."""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from invariance import BETA, CHAINS, FACTORS, chance_of_error, drift, exact_draws, make
from tiny_networks import (
    DEVICES,
    EXAMPLES,
    MODELS,
    chains_at,
    forget_the_work,
    landscape,
    prior_risks,
)
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks.data import mnist
from riskbook_lib.networks.model import products
from riskbook_lib.networks.samplers import choice
from riskbook_lib.networks.samplers.layerwise import (
    basis,
    bridge,
    guide,
    integrator,
    joint,
    moves,
    preactivations,
)
from riskbook_lib.networks.samplers.layerwise import settings as presets
from riskbook_lib.networks.samplers.layerwise.force import Force
from riskbook_lib.networks.samplers.layerwise.guide import Guide, separation
from riskbook_lib.networks.samplers.layerwise.likelihoods import (
    Annealed,
    Softmax,
)
from riskbook_lib.networks.samplers.layerwise.trunk import Trunk
from riskbook_lib.sampling.likelihood import Boltzmann
from riskbook_lib.sampling.moves import kernels
from riskbook_lib.sampling.moves.step_size import StepSize
from riskbook_lib.sampling.run.plan import Settings
from riskbook_lib.sampling.run.population import Population
from riskbook_lib.sampling.run.schedule import Draws
from riskbook_lib.sampling.run.stages import Stage

NAMES = ["wide", "narrow", "one dense layer", "no trunk"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
def test_the_trunk_move_is_invariant_and_moves_every_weight(name, device):
    score, moved = drift(landscape(name, device=device), "trunk")
    assert score < 4
    assert moved.min() > 0.3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
def test_the_head_move_is_invariant(name, device):
    score, moved = drift(landscape(name, device=device), "strong")
    assert score < 4
    assert moved[-1] > 0.3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES[:3])
def test_the_joint_move_is_invariant_and_moves_every_weight(name, device):
    score, moved = drift(landscape(name, device=device), "joint")
    assert score < 4
    assert moved.min() > 0.3


@pytest.mark.parametrize("strong", [0, 64])
def test_the_trunk_move_is_invariant_with_windows_and_more_often_accepted(strong):
    (_, alone), (score, moved) = (
        drift(landscape("wide"), "trunk", strong=strong, window=w) for w in (1, 5)
    )
    assert score < 4
    assert moved[0] > alone[0]


def test_a_window_whose_best_point_is_always_picked_fails(monkeypatch):
    monkeypatch.setattr(bridge, "uniform_like", lambda like, _: 0.5 + 0 * like.isnan())
    assert drift(landscape("wide"), "trunk", window=5)[0] > 4


def test_a_joint_move_that_forgets_the_work_of_its_kicks_fails(monkeypatch):
    forget_the_work(monkeypatch, kernels)
    assert drift(landscape("wide"), "joint")[0] > 4


def test_the_joint_move_is_invariant_with_a_ladder_of_surrogates():
    score, moved = drift(landscape("wide"), "joint", tempering_levels=2)
    assert score < 4
    assert moved.min() > 0.3


def test_the_reflection_is_its_own_inverse_and_puts_the_mean_on_the_last_axis():
    generator = torch.Generator().manual_seed(0)
    rows, features = torch.rand(2, 3, 7, 5, generator=generator)
    reflected = joint.reflect(rows, features)
    assert torch.allclose(joint.reflect(reflected, features), rows, atol=1e-5)
    mean = features.mean(1, keepdim=True)
    along = (rows @ mean.mT / mean.norm(dim=2, keepdim=True))[:, :, 0]
    assert torch.allclose(reflected[:, :, -1].abs(), along, atol=1e-5)


@pytest.mark.parametrize("move", ["trunk", "strong"])
def test_moves_are_invariant_with_most_directions_in_the_remainder(move):
    score, moved = drift(landscape("wide"), move, directions=2)
    assert score < 4
    assert moved[20] > 0.3


@torch.no_grad()
def test_the_directions_follow_the_temperature_and_the_chains_stay_put(monkeypatch):
    problem = landscape("wide")
    chains = chains_at(problem, start := exact_draws(problem)[:5], directions=1)
    monkeypatch.setattr(
        chains, "_make_moves", lambda *_: [{"risk": chains.risks[None]}]
    )
    chains.tallies["needed"] = np.array(1)  # as if the spectrum were steep
    counts = []
    for force in 0.9, 1.9, 1e6, 0.9:
        chains.sweep(Boltzmann((force * EXAMPLES) ** 0.5), record=False)
        counts.append(chains.state.coordinates.shape[2])
        assert torch.allclose(chains.position(), start, atol=1e-3)
    assert counts == [1, 2, len(chains.fitted["patterns"]), 1]


def test_inertia_keeps_a_step_from_collapsing_after_two_refusals():
    sizes = []
    for inertia in 1, 5:
        step = StepSize(1.0, most=2.0, target=0.35, order=2, inertia=inertia)
        step.note(torch.zeros(2))
        step.adapt()
        sizes.append(step.size)
    assert sizes == pytest.approx([0.699, 0.870], abs=1e-3)


@pytest.mark.parametrize("move", ["trunk", "strong", "joint"])
@pytest.mark.parametrize("likelihood", list(FACTORS)[1:], ids=repr)
def test_the_moves_keep_other_likelihoods_invariant(move, likelihood):
    x, y = landscape("wide").target.scorer.examples
    few = rb.NetworkLandscape(MODELS["wide"](), x[:4], y[:4], device="cpu")
    score, moved = drift(few, move, likelihood)
    assert score < 4
    assert moved[-1] > 0.3


@pytest.mark.parametrize("move", ["trunk", "strong"])
def test_moves_that_steer_in_bfloat16_are_invariant(move, monkeypatch):
    monkeypatch.setattr(preactivations, "_PRECISE", 2)
    monkeypatch.setattr(preactivations, "has_fast_bfloat16", lambda like: True)
    score, moved = drift(landscape("wide"), move)
    assert score < 4
    assert moved[-1] > 0.3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["wide", "no trunk"])
@pytest.mark.parametrize(
    ("move", "strong", "weight"),
    [
        ("strong", 0, -1),  # which holds the first dense layer
        ("trunk", 0, 0),
        ("strong", 2, 20),
        ("trunk", 2, 0),
        ("leading", 0, 20),
        ("weak", 0, 20),
    ],
)
def test_moves_of_some_directions_are_invariant(move, strong, weight, name, device):
    problem = landscape(name, device=device)
    score, moved = drift(problem, move, strong=strong, leading=3)
    assert score < 4
    assert moved[weight] > 0.3


@pytest.mark.parametrize(
    ("units", "strong"), [([513, 3], 0), ([512, 3], 64), ([513], 64)]
)
def test_only_a_wide_hidden_layer_is_held_in_the_frequent_moves(units, strong):
    layers = [nn.Linear(*sizes) for sizes in itertools.pairwise([25, *units])]
    model = nn.Sequential(nn.Flatten(), *layers)
    problem = rb.NetworkLandscape(model, *landscape("wide").target.scorer.examples)
    assert problem.target.choose(Settings(0, 1.0)).sampler.sweep.strong == strong


@torch.no_grad()
def guided_drift(monkeypatch):
    """The change in class separation over one guided move, in standard errors."""
    monkeypatch.setattr(Guide, "pull", 1.0)
    problem, count = landscape("wide"), CHAINS
    chains = chains_at(problem, exact_draws(problem), guided=True)
    chains.steps["trunk"].size = 0.6

    def separations():
        features = chains._trunk.features(chains.state.trunk)
        return separation(features, chains._targets.one_hot)

    before = separations()
    make(chains, "trunk")
    change = separations() - before
    assert (change != 0).float().mean() > 0.2
    return float(change.mean() / change.std() * count**0.5)


def test_a_guided_trunk_move_is_invariant(monkeypatch):
    assert abs(guided_drift(monkeypatch)) < 4


def test_a_guide_that_forgets_the_work_of_its_kicks_fails(monkeypatch):
    forget_the_work(monkeypatch, guide)
    assert guided_drift(monkeypatch) > 4


@functools.cache
def guided_digits():
    """A small CNN on enough digits that its guide sees only a batch of them."""
    trunk = nn.Conv2d(1, 4, 5, 3), nn.ReLU(), nn.Flatten()
    model = nn.Sequential(*trunk, nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
    return rb.NetworkLandscape(model, *mnist(600)[0], device="cpu")


@torch.no_grad()
def test_a_calibrated_batch_gives_a_better_slope_than_a_plain_one(monkeypatch):
    problem, generator = guided_digits(), torch.Generator().manual_seed(0)
    chains = chains_at(problem, problem.target.prior_draws(4, generator))
    slope = functools.partial(
        chains._guide._slope, chains.state.trunk, chains.state.basis
    )
    whole = slope(torch.arange(600))
    batches = [torch.randperm(600, generator=generator)[:64] for _ in range(20)]

    def squared_error():
        return sum(float((slope(batch) - whole).square().sum()) for batch in batches)

    calibrated = squared_error()
    monkeypatch.setattr(guide, "_calibrated", lambda *_: 600 / 64)
    assert calibrated < 0.8 * squared_error()


@torch.no_grad()
def test_heating_can_start_from_a_better_trunk_with_much_the_same_answers(monkeypatch):
    problem, generator = guided_digits(), torch.Generator().manual_seed(0)
    chains = chains_at(problem, problem.target.prior_draws(4, generator))
    answers, goal = chains.state.outputs.argmax(1), chains.depths().amin(1) - 0.05
    before = chains.depths()
    chains.deepen(goal)  # while separation has predicted nothing
    assert torch.equal(chains.depths(), before)
    monkeypatch.setattr(Guide, "pull", 0.4)
    chains.deepen(goal)
    assert (chains.depths()[1] <= goal[1]).all()
    assert (chains.state.outputs.argmax(1) == answers).float().mean() > 0.6


@torch.no_grad()
def test_the_trunks_step_follows_beta_and_is_tuned_on_the_true_test():
    problem = landscape("wide")
    chains = chains_at(problem, exact_draws(problem))
    step = chains.steps["trunk"]
    step.size, sizes = 0.8, []
    for beta in 4.0, 8.0, 2.0:
        chains.sweep(Boltzmann(beta), record=True)
        sizes.append(step.size)
    assert sizes == pytest.approx([0.8, 0.4, step.most])
    chains.steps["surrogate"].size = 5.0  # which then says little of the risk
    outcome = make(chains, "trunk")
    share = outcome.accepted.float().mean()
    assert abs(outcome.chances["trunk"].mean() - share) < 4 * (0.25 / CHAINS) ** 0.5


@pytest.mark.parametrize("slope", [0.0, 0.3])
def test_the_guide_pulls_as_hard_as_separation_pays(slope):
    rise, noise = torch.randn(2, 400, generator=torch.Generator().manual_seed(0))
    fitted = Guide(None, None, {})
    fitted.note(10 * rise, slope * 10 * rise - 3 + noise)
    fitted.adapt()
    assert fitted.pull == pytest.approx(slope, abs=4 * 0.1 / 400**0.5)


@pytest.mark.parametrize("shape", [(600, 900), (600, 40)])
@pytest.mark.parametrize("rank", [5, 900])
def test_a_large_basis_is_orthonormal_and_keeps_the_outputs(shape, rank):
    generator = torch.Generator().manual_seed(0)

    def draw(*size):
        return torch.randn(1, *size, generator=generator)

    other, inputs = (draw(shape[0], rank) @ draw(rank, shape[1]) for _ in range(2))
    directions = basis.Basis.of(inputs, basis.principal_patterns(other)[0])
    coordinates = draw(50, directions.features.shape[1])
    weights = directions.lift(coordinates)
    # What the directions miss moves only with the trunk, so it must be little.
    kernel, features = inputs @ inputs.mT, directions.features
    assert (features.mT @ features - kernel).std() < 1e-3 * kernel.std()
    if rank > shape[0]:  # or most directions are ghosts, whose length is immaterial
        lengths = weights.norm(dim=2) / coordinates.norm(dim=2)
        assert (lengths - 1).abs().max() < 2e-3
    outputs = weights[:, :, : shape[1]] @ inputs.mT
    assert (coordinates @ directions.features - outputs).std() < 1e-3 * outputs.std()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("likelihood", [Boltzmann(BETA), Annealed(3.0), Softmax(2.0)])
def test_the_kicks_follow_the_gradient_of_the_surrogate(name, likelihood):
    chains = chains_at(landscape(name), exact_draws(landscape(name))[:5])
    chains.steps["surrogate"].size, top = 0.5, chains._head
    state = chains.state
    start, values = [state.coordinates, state.upper], state.preactivations

    def energy(coordinates, upper):
        scores = top.scores(values.at(coordinates), upper)
        return likelihood.energy(chains.network.outputs(scores, state.basis.spread))

    surrogate = type(likelihood), likelihood.beta, 0.5, state.basis.spread
    gradients = Force(top, chains._targets, *surrogate, (values,))(0.0, start)
    generator = torch.Generator().manual_seed(0)
    nudges = [3e-4 * torch.randn(each.shape, generator=generator) for each in start]
    ends = [
        [x + sign * d for x, d in zip(start, nudges, strict=True)] for sign in (1, -1)
    ]
    rise = (energy(*ends[0]) - energy(*ends[1])) / 2
    foreseen = sum(
        (g * d).flatten(1).sum(1) for g, d in zip(gradients, nudges, strict=True)
    )
    assert (rise - foreseen).abs().median() < 0.02 * rise.abs().median()


def test_onednn_never_gets_a_matrix_with_gaps(monkeypatch):
    def linear(rows, others, *_):
        assert others.is_contiguous() or others.T.is_contiguous()
        given.append(others)
        return rows @ others.T

    given, whole = [], torch.ones(1, 512, 512)
    monkeypatch.setattr(products, "_prefers_onednn", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", linear, raising=False)
    for others in (whole[:, ::2], whole[:, :, :256].mT, whole.mT):
        assert (products.dots(whole, others) == 512).all()
    assert len(given) == 3


def test_the_fast_products_equal_the_plain_ones(monkeypatch):
    monkeypatch.setattr(products, "_prefers_onednn", torch.backends.mkldnn.is_available)
    rows = torch.randn(2, 600, 300, generator=torch.Generator().manual_seed(0))
    for product in (products.dots, products.symmetric_dots):
        assert torch.allclose(product(rows, rows), rows @ rows.mT, atol=1e-3)


@pytest.mark.parametrize("move", ["trunk", "strong"])
def test_moves_are_invariant_with_fewer_anchors_than_examples(move, monkeypatch):
    monkeypatch.setattr(basis, "MOST_ANCHORS", 3)
    assert drift(landscape("wide"), move)[0] < 4


def test_a_model_with_one_logit_gets_these_moves_and_they_are_invariant():
    x, y = landscape("wide").target.scorer.examples
    model = nn.Sequential(nn.Flatten(), nn.Linear(25, 4), nn.ReLU(), nn.Linear(4, 1))
    problem = rb.NetworkLandscape(model, x, y % 2, device="cpu")
    assert problem.target.choose(Settings(0, 1.0)).sampler.name == "layerwise"
    score, moved = drift(problem, "strong")
    assert score < 4
    assert moved[-1] > 0.3


def test_the_head_move_is_invariant_for_a_smooth_loss():
    assert drift(landscape("wide", chance_of_error), "strong")[0] < 4


@pytest.mark.parametrize("move", ["trunk", "strong"])
@pytest.mark.parametrize("strong", [0, 64])
def test_a_move_that_forgets_the_work_of_its_kicks_fails(move, strong, monkeypatch):
    forget_the_work(monkeypatch, integrator)
    assert drift(landscape("wide"), move, strong=strong)[0] > 4


def test_a_trunk_proposal_that_does_not_keep_the_prior_fails(monkeypatch):
    rotate = moves.rotate_towards_prior
    monkeypatch.setattr(moves, "rotate_towards_prior", lambda *a: 1.05 * rotate(*a))
    assert drift(landscape("wide"), "trunk")[0] > 4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("counts_as_wide", [False, True])
def test_a_tiny_cnn_has_the_curve_that_brute_force_finds(
    device, counts_as_wide, monkeypatch
):
    if counts_as_wide:
        monkeypatch.setattr(choice, "_WIDE", 3)
        wide = replace(presets.WIDE_HEAD_FEW_EXAMPLES, leading=3)
        monkeypatch.setattr(presets, "WIDE_HEAD_FEW_EXAMPLES", wide)
    problem = landscape("wide", device=device)
    risks, held_out = prior_risks(problem)
    # So small a model moves 96 chains almost as fast as one.
    curve = rb.risk_entropy(problem, 16.0, effort=0.4, chains=96)

    def check(estimate, values, weights):
        mean = (weights * values).sum() / weights.sum()
        error = (weights * (values - mean)).norm() / weights.sum()
        assert estimate.trusted, estimate.reason
        assert estimate.stderr < 0.03
        assert abs(estimate.value - mean) < 4 * (estimate.stderr**2 + error**2) ** 0.5

    for beta in (0.0, 6.0, 16.0):
        check(curve.boltzmann_risk(beta), risks, torch.exp(-beta * risks))
        check(curve.holdout_risk(beta), held_out, torch.exp(-beta * risks))
    for estimate, terms in [
        (curve.log_partition(16.0), torch.exp(-16 * risks)),
        (curve.log_mass(2 / EXAMPLES), (risks <= 2 / EXAMPLES).double()),
    ]:
        error = terms.std() / terms.mean() / len(terms) ** 0.5
        bound = 4 * (estimate.stderr**2 + error**2) ** 0.5
        assert abs(estimate.value - terms.mean().log()) < bound < 0.7
    assert not curve.learning_coefficient(16.0).trusted


def test_gibbs_learning_gives_models_with_no_errors():
    problem = landscape("wide")
    draws = rb.sample(problem, float("inf"), effort=0.2)
    x, y = problem.target.scorer.examples
    assert len(draws.unique(dim=0)) == len(draws) > 1
    for weights in draws:
        assert torch.equal(problem.to_model(weights)(x).argmax(1), y)


@torch.no_grad()
def test_on_the_way_to_zero_risk_stuck_chains_give_way():
    problem = landscape("wide")
    draws = exact_draws(problem)
    risks = problem.target.scorer.risk(draws)
    settings = Settings(0, 0.2)
    chosen = problem.target.choose(settings)
    plan = chosen.plan
    population = Population(problem.target, chosen, settings, 0)
    chains = population.chains
    chains.restart(torch.cat([draws[risks == 0][:3], draws[risks > 0][:13]]))
    stuck = Stage(1e3, False, None, 0.0, {"risk": chains.risks[None].numpy()})
    assert not Draws(1e6, problem.dim).after([stuck], plan).cull
    request = Draws(float("inf"), problem.dim).after([stuck], plan)
    assert not population.visit(request)[0].risks.any()


@torch.no_grad()
def test_the_head_moves_without_running_the_trunk(monkeypatch):
    chains = chains_at(landscape("wide"), exact_draws(landscape("wide"))[:16])
    before = chains.position()
    monkeypatch.delattr(Trunk, "features")
    make(chains, "strong")
    assert not torch.equal(chains.position(), before)
