"""Every kind of chains on emulated devices, with resuming and with workers."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import pytest
import torch
from emulated_gpu import EmulatedGPU
from long_runs import RunsEachTaskTwice, altered, in_populations, interrupted, with_plan
from tiny_networks import retuned
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks import annealed, gibbs
from riskbook_lib.networks.annealed import annealed_risks
from riskbook_lib.networks.model import scoring
from riskbook_lib.networks.samplers import choice
from riskbook_lib.networks.samplers.layerwise import chains as layerwise
from riskbook_lib.networks.samplers.layerwise import guide, moves, preactivations
from riskbook_lib.networks.samplers.layerwise import settings as presets
from riskbook_lib.sampling.devices import full_precision
from riskbook_lib.sampling.likelihood import Boltzmann
from riskbook_lib.sampling.moves.trajectories import Trajectories
from riskbook_lib.sampling.run import checkpoint
from riskbook_lib.sampling.run.plan import Settings

X = torch.randn(12, 1, 4, 4, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0, 0, 0] > 0).long()


def shortened(chosen):
    """Emulation is slow, so sweeps are as short as still runs every line."""
    if chosen.sampler.name == "layerwise":
        chosen = retuned(chosen, rounds=1, trajectories=1, leading=5)
    return with_plan(chosen, populations=2, restart_burn_in=1)


two_short_runs = altered(rb.NetworkLandscape, shortened)


def network(device, units=6, count=8, kind=two_short_runs, **options):
    trunk = nn.Conv2d(1, 2, 2), nn.ReLU(), nn.Flatten()
    model = nn.Sequential(*trunk, nn.Linear(18, units), nn.ReLU(), nn.Linear(units, 2))
    holdout = X[8:], Y[8:]
    return kind(model, X[:count], Y[:count], holdout=holdout, device=device, **options)


def valley(device, **options):
    return in_populations(rb.Landscape)(
        lambda w: w.sum(1) ** 2, 3, device=device, dtype=torch.float32, **options
    )


def two_wells(device, gradient):
    """In too many dimensions for hops, so with no gradient it moves subsets."""

    def risk(w):
        w = w if gradient else w.detach()
        return torch.minimum((w - 1).square().sum(1), 2 * (w + 1).square().sum(1))

    return in_populations(rb.Landscape)(risk, 9, device=device, dtype=torch.float32)


def walled(device):
    return in_populations(rb.Landscape)(
        lambda w: w.sum(1).where(w[:, 0] > 0, torch.inf),
        3,
        device=device,
        dtype=torch.float32,
    )


def curve(make, beta_max=0.2, chains=4, **settings):
    def run(device, **options):
        made = rb.risk_entropy(
            make(device), beta_max, effort=0.02, chains=chains, **settings, **options
        )
        return torch.tensor(made._density.ordered)

    return run


def version_space(device, **options):
    landscape = network(device, units=24, count=2)
    return rb.version_space(landscape, effort=0.25, chains=4, **options).draws.cpu()


def heavy(device, **options):
    with mock.patch.multiple(choice, _HEAVY_HEAD=0, _HEAVY_PASS=0, _CHEAP_PASS=0):
        return curve(network, chains=8)(device, **options)


RUNS = {
    "hmc": curve(lambda d: valley(d, smooth=True), chains=128, best_known=0.0),
    "metropolis": curve(lambda d: valley(d, bounds=(0, 1)), kernel="metropolis"),
    "modes": curve(lambda d: two_wells(d, gradient=True), 0.1, chains=16),
    "modes and subsets": curve(lambda d: two_wells(d, gradient=False), 0.1, chains=16),
    "forbidden region": curve(walled, chains=32),
    "pcn": curve(network, kernel="pcn"),
    "hmc on a network": curve(lambda d: network(d, loss="cross-entropy"), kernel="hmc"),
    "minibatch": curve(network, kernel="minibatch"),
    "layerwise": curve(network),
    "wide": curve(lambda d: network(d, units=30)),
    "half precision": heavy,
    "sample": lambda d, **o: rb.sample(network(d), 1, effort=0.02, chains=4, **o).cpu(),
    "annealed": lambda d, **o: annealed_risks(
        network(d), [1, 2], sweeps=1, chains=2, **o
    ),
    "version space": version_space,
}


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """The tiny network takes a large one's paths: guide, tiers, bfloat16 and all."""
    monkeypatch.setattr(scoring, "_SMALL", 0)
    for name, value in {"BATCH": 1, "_WIDE": 24}.items():
        monkeypatch.setattr(choice, name, value)
    for name, sweep in vars(presets).copy().items():
        if isinstance(sweep, presets.Sweep):
            few = replace(sweep, strong=min(sweep.strong, 3), longest=3)
            few = replace(few, tempering_levels=min(few.tempering_levels, 1))
            monkeypatch.setattr(presets, name, few)
    monkeypatch.setattr(preactivations, "_PRECISE", 2)
    monkeypatch.setattr(guide.Guide, "pull", 0.1)
    monkeypatch.setattr(layerwise, "_PRIOR_DRAWS", 4)
    monkeypatch.setattr(moves, "MOST_STEPS", 3)
    monkeypatch.setattr(gibbs, "PERFECT_FIT", replace(gibbs.PERFECT_FIT, longest=3))
    for schedule in gibbs._Sharpening, annealed._Sizes:  # which choose for themselves

        def candidates(*arguments, own=schedule.candidates):
            return map(shortened, own(*arguments))

        monkeypatch.setattr(schedule, "candidates", candidates)
    monkeypatch.setattr("riskbook_lib.networks.samplers.training._LENGTHS", [2])
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)


@pytest.mark.parametrize("name", RUNS)
def test_on_cuda_a_stop_and_workers_change_no_number(name, tmp_path):
    run, path = RUNS[name], tmp_path / "run.npz"
    with EmulatedGPU("cuda") as gpu:
        expected = run("cuda")
        assert gpu.launches.total() > 500
        with interrupted(lambda stages: len(stages) == 1):
            run("cuda", checkpoint=path)
        with interrupted(lambda stages: len(stages) == 2):
            run("cuda", checkpoint=path, executor=RunsEachTaskTwice())
        with ThreadPoolExecutor(2) as threads:
            assert torch.equal(run("cuda", checkpoint=path, executor=threads), expected)


@pytest.mark.parametrize("name", RUNS)
def test_on_mps(name, tmp_path):
    with EmulatedGPU("mps") as gpu:
        with interrupted(lambda stages: len(stages) == 2):
            RUNS[name]("mps", checkpoint=tmp_path / "run.npz")
        assert RUNS[name]("mps", checkpoint=tmp_path / "run.npz").isfinite().all()
    assert gpu.launches.total() > 500


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.filterwarnings("ignore:(The prior sets|This value falls)")
def test_a_local_learning_coefficient(device, monkeypatch):
    monkeypatch.setattr(
        Trajectories, "divide", lambda _, steps: (1, steps["kernel"].size)
    )
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))
    with EmulatedGPU(device) as gpu:
        found = rb.local_learning_coefficient(model, X, Y, effort=0.1, device=device)
    assert 0 < found.stderr < 1 and gpu.launches.total() > 500


def test_a_tensor_that_the_sampler_left_on_the_host_would_be_caught(monkeypatch):
    monkeypatch.setattr(moves, "step_widths", lambda *_: torch.ones(1, 1, 8))
    assert RUNS["annealed"]("cpu").isfinite().all()
    with EmulatedGPU("cuda"), pytest.raises(RuntimeError, match="on the same device"):
        RUNS["annealed"]("cuda")


def test_a_caller_with_no_gpu_uses_that_of_a_worker_process():
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, EmulatedGPU("cuda").start) as pool:
        info = rb.risk_entropy(valley("auto"), 0.01, effort=0.001, executor=pool).info
    assert info["hardware"] == "Emulated H100"
    assert info["chains"] > valley("cpu").target.choose(Settings(0, 0.001)).plan.chains


def test_a_model_that_lives_on_a_gpu_reaches_a_worker_that_has_none():
    with EmulatedGPU("cuda"):
        model = nn.Sequential(nn.Flatten(), nn.Linear(16, 2)).cuda()
        parcel = pickle.dumps(rb.NetworkLandscape(model, X, Y))
    assert b"cuda" not in parcel
    assert rb.sample(pickle.loads(parcel), 0, effort=0.02).device.type == "cpu"


@torch.no_grad()
def one_sweep(gpu, kernel, chains, **options):
    landscape = network("cuda", kind=rb.NetworkLandscape, **options)
    asked = Settings(0, 1.0, kernel, chains)
    if kernel == "local":
        chosen = choice.near_minimum(landscape.target.scorer, asked)
    else:
        chosen = landscape.target.choose(asked)
    assert chosen.plan.populations == 1
    generator = torch.Generator("cuda").manual_seed(0)
    batch = chosen.chains(landscape.target, chains, generator)
    batch.restart(landscape.target.prior_draws(chains, generator))
    gpu.launches.clear()
    batch.sweep(Boltzmann(4.0), record=True)
    return batch, gpu.launches.total()


@pytest.mark.parametrize(
    ("kernel", "loss"),
    [("auto", "zero-one"), ("auto", "cross-entropy"), ("hmc", "cross-entropy")]
    + [("pcn", "zero-one"), ("minibatch", "zero-one"), ("local", "cross-entropy")],
)
def test_more_chains_take_no_more_launches(kernel, loss):
    with EmulatedGPU("cuda") as gpu:
        few, many = (one_sweep(gpu, kernel, n, loss=loss)[1] for n in (3, 12))
    assert many == few


def test_chains_that_each_fill_the_gpu_take_turns_and_score_the_same(monkeypatch):
    def scored():
        gpu.launches.clear()
        leaf = position.clone().requires_grad_()
        risks = landscape.target.scorer.risk(leaf)
        (slopes,) = torch.autograd.grad(risks.sum(), leaf)
        return torch.cat([risks.detach()[:, None], slopes], 1), gpu.launches.total()

    with EmulatedGPU("cuda") as gpu, full_precision(torch.device("cuda")):
        landscape = network("cuda", loss="cross-entropy")
        position = landscape.target.prior_draws(
            6, torch.Generator("cuda").manual_seed(0)
        )
        in_a_batch, few_launches = scored()
        monkeypatch.setattr(scoring, "_FILLS_GPU", 0)
        in_turn, more_launches = scored()
        assert (in_a_batch - in_turn).abs().max() < 1e-5
    assert more_launches > few_launches


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_with_chains_given_effort_only_lengthens_a_large_run(device):
    with EmulatedGPU("cuda"):
        landscape = network(device, kind=rb.NetworkLandscape)
        short, long = (
            landscape.target.choose(Settings(0, e, chains=4)).plan for e in (1.0, 20.0)
        )
    assert long.sweeps == 20 * short.sweeps
    assert (long.chains, long.populations) == (4, short.populations)


@pytest.mark.parametrize("gradient", [True, False])
@torch.no_grad()
def test_more_chains_take_no_more_launches_to_switch_modes(gradient):
    def launches(count):
        landscape = two_wells("cuda", gradient)
        chosen = landscape.target.choose(Settings(0, 1.0, chains=count))
        chains = chosen.chains(
            landscape.target, count, torch.Generator("cuda").manual_seed(0)
        )
        for beta in (0.0, 0.1):
            chains.sweep(Boltzmann(beta), record=True)
            chains.end_stage()
        assert len(chains.fitted["mode_points"]) == 2
        chains.tallies["repeats"][...], chains.steps["kernel"].size = 1, 1.0
        gpu.launches.clear()
        chains.sweep(Boltzmann(0.1), record=True)
        return gpu.launches.total()

    with EmulatedGPU("cuda") as gpu:
        assert launches(128) < 1.1 * launches(32)  # either may have turned its axes


@pytest.mark.parametrize(("card", "rounds"), [("H100", True), ("T4", False)])
def test_kicks_use_bfloat16_if_the_card_has_it_and_the_test_never_does(card, rounds):
    with EmulatedGPU("cuda", cards=[card]) as gpu, torch.no_grad():
        chains, _ = one_sweep(gpu, "auto", 8)
        assert bool(gpu.products[torch.bfloat16]) == rounds
        scorer = chains._scorer
        parameters = scorer.layout.split(scorer.layout.weights(chains.position()))
        exact = scoring.outputs_of_chains(
            scorer.model, parameters, scorer.examples.x, True
        )
        # bfloat16 would err by about 0.004.
        assert (chains.state.outputs.mT - exact).abs().max() < 1e-4


def test_by_default_a_gpu_gets_one_batch_of_as_many_chains_as_fit():
    def plan(memory):
        with EmulatedGPU("cuda", memory=memory):
            return (
                network("cuda", 3000, kind=rb.NetworkLandscape)
                .target.choose(Settings(0, 1.0))
                .plan
            )

    roomy, cramped = plan(2**34), plan(2**27)
    assert roomy.chains == 128 and 4 <= cramped.chains <= 32
    assert roomy.populations == cramped.populations == 1


def test_a_recurrent_trunk_gets_its_gradients_from_cudnn():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.last = nn.LSTM(4, 3, batch_first=True), nn.Linear(3, 2)

        def forward(self, x):
            return self.last(self.lstm(x[:, 0])[0][:, -1])

    with EmulatedGPU("cuda"):
        made = rb.risk_entropy(two_short_runs(Reader(), X, Y), 0.1, effort=0.01)
    assert made.info["sampler"] == "layerwise" and made._stages[-1].heating


def test_the_users_tf32_setting_changes_no_risk_and_is_restored(request):
    with EmulatedGPU("cuda"):
        expected = RUNS["hmc on a network"]("cuda")
        request.getfixturevalue("tf32")
        assert torch.equal(RUNS["hmc on a network"]("cuda"), expected)
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
