"""Each part of the fast path is exact, and one with a planted fault is not used."""

from functools import partial

import numpy as np
import pytest
import torch
from emulated_gpu import EmulatedGPU
from emulated_graph import Graph
from invariance import FACTORS, chance_of_error, drift, exact_draws, make
from long_runs import assert_same_samples, interrupted
from tiny_networks import MODELS, chains_at, landscape, prior_risks
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks.samplers import choice
from riskbook_lib.networks.samplers.layerwise import force
from riskbook_lib.networks.samplers.layerwise.rounding import rounding_fault
from riskbook_lib.networks.samplers.layerwise.trunk import Trunk
from riskbook_lib.sampling.fast import path
from riskbook_lib.sampling.fast.path import FUSION, KICKS, REPLAY, SWITCH, TRUNK
from riskbook_lib.sampling.run import checkpoint


@pytest.fixture
def on_the_cpu(monkeypatch):
    """Lets the CPU take these parts, with every network counted as a heavy one."""

    def allow(*parts):
        monkeypatch.setattr(path, "obstacle", lambda p, _: None if p in parts else "no")

    for name in "_HEAVY_HEAD", "_HEAVY_PASS", "_CHEAP_PASS":
        monkeypatch.setattr(choice, name, 0)
    monkeypatch.setattr(force, "_PART", 3)
    monkeypatch.setattr(force, "_TILE", 1)  # so that eight examples make three parts
    return allow


@torch.no_grad()
def after_moves(name="wide"):
    chains = chains_at(landscape(name), exact_draws(landscape(name))[:64])
    for move in "strong", "trunk":
        make(chains, move)
    return chains.position(), chains.path.verdicts


def few_examples():
    x, y = landscape("wide").target.scorer.examples
    return rb.NetworkLandscape(MODELS["wide"](), x[:4], y[:4], device="cpu")


def one_logit():
    x, y = landscape("wide").target.scorer.examples
    model = nn.Sequential(nn.Flatten(), nn.Linear(25, 4), nn.GELU(), nn.Linear(4, 1))
    return rb.NetworkLandscape(model, x, y % 2, device="cpu")


_, ANNEALED, PERFECT = FACTORS
CASES = {
    **{name: (partial(landscape, name), {}) for name in MODELS},
    "first layer held": (partial(landscape, "wide"), {"strong": 0, "window": 3}),
    "a loss of one's own": (partial(landscape, "wide", chance_of_error), {}),
    "one logit": (one_logit, {}),
    "annealed": (few_examples, {"likelihood": ANNEALED}),
    "perfect fit": (few_examples, {"likelihood": PERFECT}),
}


@pytest.mark.parametrize("case", CASES)
def test_kicks_in_half_precision_keep_exact_draws_exact(case, on_the_cpu):
    on_the_cpu(KICKS)
    problem, options = CASES[case]
    score, moved = drift(problem(), "trunk", fast=[KICKS], **options)
    assert score < 4
    assert moved[-1] > 0.3


def test_kicks_that_lose_a_part_of_the_examples_are_not_used(on_the_cpu, monkeypatch):
    def forgetful(values, split=force._split):
        parts = split(values).clone()
        parts[::3] = 0
        return parts

    expected, _ = after_moves()
    on_the_cpu(KICKS)
    monkeypatch.setattr(force, "_split", forgetful)
    found, verdicts = after_moves()
    assert verdicts[KICKS].startswith("plain: it differed")
    assert torch.equal(found, expected)


def test_a_compiled_step_keeps_exact_draws_exact(on_the_cpu):
    on_the_cpu(KICKS, FUSION)
    score, moved = drift(landscape("wide"), "trunk", fast=[KICKS, FUSION])
    assert score < 4
    assert moved.min() > 0.3


@pytest.mark.parametrize("case", CASES)
def test_one_trace_serves_every_step_size_and_beta(case, on_the_cpu, monkeypatch):
    traces, (problem, options) = [], CASES[case]
    monkeypatch.setattr(torch, "compile", lambda f, **_: traces.append(f) or f)
    options = dict(options, window=1)
    likelihood, problem = options.pop("likelihood", next(iter(FACTORS))), problem()
    start, ends = exact_draws(problem, likelihood)[:32], []
    for parts in [FUSION], []:
        on_the_cpu(*parts)
        with torch.no_grad():
            chains = chains_at(problem, start, **options)
            for factor in 1.0, 0.5:
                chains.steps["surrogate"].size = 0.5 / factor
                chains.steps["strong"].size = 0.2 * factor
                make(chains, "strong", type(likelihood)(factor * likelihood.beta))
        assert chains.path.is_fast(FUSION) == bool(parts)
        ends.append(chains.position())
    assert len(traces) == 1
    assert (ends[0] - ends[1]).abs().amax(1).median() < 1e-4 < (ends[0] - start).norm()


def stretching(function, **options):
    def compiled(*tensors):
        blocks, *others = function(*tensors)
        return [1.01 * block for block in blocks], *others

    return compiled


def missing(function, **options):
    raise RuntimeError("no C compiler\nand pages of advice")


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [(stretching, "it differed"), (missing, "RuntimeError: no C compiler")],
)
def test_a_faulty_compiler_is_not_used(compiler, reason, on_the_cpu, monkeypatch):
    expected, _ = after_moves()
    on_the_cpu(FUSION)
    monkeypatch.setattr(torch, "compile", compiler)
    found, verdicts = after_moves()
    assert reason in verdicts[FUSION] and "advice" not in verdicts[FUSION]
    assert torch.equal(found, expected)


def test_a_curve_with_its_trunk_in_half_precision_is_right(on_the_cpu):
    on_the_cpu(TRUNK)
    examples = landscape("wide").target.scorer.examples
    problem = rb.NetworkLandscape(
        MODELS["wide"](),
        *examples,
        loss=chance_of_error,
        device="cpu",
    )
    problem.target.scorer.small = False  # or all its weights would move together
    curve = rb.risk_entropy(problem, 4.0, chains=16)
    assert curve.info["path"][TRUNK] == "fast"
    terms = torch.exp(-4 * prior_risks(landscape("wide", chance_of_error))[0])
    found = curve.log_partition(4.0)
    assert abs(found.value - terms.mean().log()) < 4 * found.stderr < 0.3


def test_a_trunk_whose_rounding_shows_is_not_used(on_the_cpu, monkeypatch):
    def coarse(trunk, *arguments, outputs=Trunk._outputs):
        values = outputs(trunk, *arguments)
        return values.round() if trunk.halved else values

    run = partial(rb.risk_entropy, landscape("wide"), 4.0, effort=0.2, chains=64)
    expected = run()
    on_the_cpu(TRUNK)
    monkeypatch.setattr(Trunk, "_outputs", coarse)
    verdicts = run().info["path"][TRUNK]
    assert "its rounding moved the mean risk" in verdicts
    assert expected.info["path"][TRUNK] == "plain: the device is not a CUDA card"


@pytest.mark.parametrize(
    ("shift", "noise", "beta", "kept"),
    [(0, 1e-4, 1000, True), (3e-3, 1e-4, 0, False), (0, 3e-3, 1000, False)]
    + [(0, 3e-3, 0, True), (np.nan, 0, 0, False)],
)
def test_rounding_is_judged_by_the_error_bar(shift, noise, beta, kept):
    signs = torch.tensor([1.0, -1.0] * 4)
    fault = rounding_fault(shift + noise * signs, 0.5 + 0.02 * signs, beta, 8)
    assert (fault is None) == kept


@torch.no_grad()
def test_a_trunk_that_overflows_half_precision_keeps_its_features():
    x, y = landscape("wide").target.scorer.examples
    x = x * torch.tensor([1e6, 1] * 4).view(-1, 1, 1, 1)
    trunk = Trunk(
        rb.NetworkLandscape(MODELS["wide"](), x, y, device="cpu").target.scorer
    )
    weights = torch.randn(
        3, trunk.layout.dim, generator=torch.Generator().manual_seed(0)
    )
    exact, trunk.halved = trunk.features(weights), True
    errors = (trunk.features(weights) - exact).norm(dim=2) / exact.norm(dim=2)
    assert (errors[:, ::2] == 0).all() and 0 < errors.max() < 2e-3


def test_draws_and_version_spaces_never_round_the_trunk(on_the_cpu, monkeypatch):
    def exact(trunk, *arguments, outputs=Trunk._outputs):
        assert not trunk.halved
        return outputs(trunk, *arguments)

    on_the_cpu(TRUNK)
    monkeypatch.setattr(Trunk, "_outputs", exact)
    assert rb.sample(landscape("wide"), 1.0, effort=0.2).isfinite().all()
    assert rb.version_space(landscape("roomy"), effort=0.25).draws.isfinite().all()
    verdict = rb.risk_entropy(landscape("wide"), 0.1, effort=0.1).info["path"][TRUNK]
    assert "AssertionError" in verdict


def bowl(risk=lambda w: w.square().sum(1), **options):
    problem = rb.Landscape(risk, 3, device="cuda")
    return rb.risk_entropy(problem, 0.3, effort=0.5, chains=32, **options)


def network(middle=nn.ReLU, loss="zero-one", chains=4):
    x = torch.randn(12, 3, generator=torch.Generator().manual_seed(0))
    model = nn.Sequential(nn.Linear(3, 4), middle(), nn.Linear(4, 2))
    problem = rb.NetworkLandscape(model, x, (x[:, 0] > 0).long(), loss=loss)
    return rb.risk_entropy(problem, 0.3, effort=0.5, chains=chains)


REPLAYED = {
    "hmc": bowl,
    "pcn": partial(bowl, lambda w: (w > 0).sum(1) / 3),
    "all weights": partial(network, loss="cross-entropy", chains=32),
    "head": network,
    "joint": partial(network, partial(nn.LayerNorm, 4)),
}


@pytest.mark.parametrize("name", REPLAYED)
def test_a_replay_changes_no_number_and_saves_launches(name, monkeypatch):
    with EmulatedGPU() as fast:
        found = REPLAYED[name]()
    monkeypatch.setenv(SWITCH, "0")
    with EmulatedGPU() as plain:
        expected = REPLAYED[name]()
    assert found.info["path"][REPLAY] == "fast"
    assert expected.info["path"][REPLAY] == f"plain: {SWITCH} is 0"
    assert_same_samples(found, expected)
    assert fast.launches.total() < 0.75 * plain.launches.total()


def test_a_graph_that_skips_a_kernel_is_not_used(monkeypatch):
    def note(graph, operator, args, kwargs, result, note=Graph.note):
        if operator is not torch.ops.aten.addcmul_.default:
            note(graph, operator, args, kwargs, result)

    with EmulatedGPU():
        expected = bowl()
        monkeypatch.setattr(Graph, "note", note)
        found = bowl()
    assert found.info["path"][REPLAY].endswith("plain: it differed from the plain path")
    assert_same_samples(found, expected)


@pytest.mark.parametrize(
    "risk",
    [
        lambda w: w.square().sum(1) * (1 if w.isfinite().all() else 2),
        lambda w: np.square(w.detach().cpu().numpy()).sum(1),
        lambda w: (w - torch.ones(3).to(w)).square().sum(1),
        lambda w: (w - w.new_tensor([1, 2, 3])).square().sum(1),
        lambda w: w.square().sum(1) + 0 * w[w > 0].sum(),
    ],
    ids=["a branch", "numpy", "a copy", "a list", "a mask"],
)
def test_a_risk_that_needs_the_host_is_never_captured(risk, monkeypatch):
    monkeypatch.delattr(Graph, "note")
    with EmulatedGPU():
        curve = bowl(risk)
    assert "needs the host" in curve.info["path"][REPLAY]
    assert curve.log_partition(0.3).value < 0


def test_a_nan_that_only_a_replay_meets_is_still_refused():
    def risk(w):
        return (w[:, 0] - 4).square().where(w[:, 0] < 4.5, torch.nan)

    with EmulatedGPU() as gpu, pytest.raises(ValueError, match="NaN"):
        rb.risk_entropy(rb.Landscape(risk, 1, device="cuda"), 20, chains=32)
    assert gpu.launches["graph"]


def test_a_checkpoint_keeps_the_verdicts(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)
    run = partial(bowl, checkpoint=tmp_path / "run.npz")
    with EmulatedGPU() as gpu:
        monkeypatch.setenv(SWITCH, "0")
        with interrupted(lambda stages: len(stages) == 2):
            run()
        monkeypatch.delenv(SWITCH)
        resumed, finished = run(), run()
    assert resumed.info["path"] == finished.info["path"]
    assert finished.info["path"] == {REPLAY: f"plain: {SWITCH} is 0"}
    assert not gpu.launches["graph"]
