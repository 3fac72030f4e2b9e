import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from estimates import assert_matches
from long_runs import QUICK, in_populations, interrupted, valley

import riskbook_lib as rb
from riskbook_lib.sampling.run import progress
from riskbook_lib.sampling.run.plan import Plan, Settings, resampling_plan
from riskbook_lib.sampling.run.population import Population
from riskbook_lib.sampling.run.schedule import Draws, RoundTrip
from riskbook_lib.sampling.run.stages import Stage, merge


def flat(beta):
    """A stage that allows the longest step, β / 2."""
    return Stage(beta, False, np.arange(2), 1.0, {"risk": np.ones((2, 2))})


@pytest.mark.parametrize("effort", [0.1, 1, 3.9, 4, 9, 30, 100, 1e4])
def test_populations_multiply_with_effort(effort):
    plan = resampling_plan(512, Settings(0, effort))
    assert (plan.populations == 1) == (effort < 4)
    assert max(4 * plan.populations, 16) <= plan.groups <= 64
    assert plan.chains == pytest.approx(512 * effort**0.5, rel=0.02)


@pytest.mark.parametrize("effort", [0.02, 9])
@pytest.mark.parametrize("chains", [1, 2, 7, 50, 101, 1000])
def test_sample_gives_as_many_draws_as_chains(bowl, chains, effort):
    assert rb.sample(bowl, 0, chains=chains, effort=effort).shape == (chains, 3)
    plan = bowl.target.choose(Settings(0, effort, chains=chains)).plan
    labels = np.concatenate([plan.labels(i) for i in range(plan.populations)])
    assert labels.tolist() == sorted(list(range(plan.groups)) * plan.group_size)


def test_a_lone_chain_moves():
    smooth = rb.Landscape(lambda w: w.square().sum(1), 3, smooth=True)
    assert rb.sample(smooth, 1000, chains=1).abs().max() < 5 / 2001**0.5


def test_the_curve_says_what_ran_and_why(bowl):
    curve = rb.risk_entropy(bowl, 1, chains=100, effort=0.3)
    assert_matches(curve.log_partition(1), -1.5 * np.log(2), 0.06)
    assert curve._stages[0].risks.shape[1] == curve.info["chains"] == 100
    assert curve.info["sampler"] == "hmc"
    assert curve.info["sampler_reason"] == "The risk has a gradient."
    steps = rb.Landscape(lambda w: (w > 0).double().mean(1), 3)
    info = rb.risk_entropy(steps, 0.1, effort=0.02).info
    assert (info["sampler"], info["sampler_reason"]) == (
        "pcn",
        "The risk has no gradient.",
    )


def test_populations_find_log_z():
    landscape = rb.Landscape(lambda w: w.square().sum(1) / 2, 64)
    curve = rb.risk_entropy(landscape, 0.5, effort=4, best_known=0.0)
    assert_matches(curve.log_partition(0.5), -32 * np.log(1.5), 0.03)
    first, last = curve._stages[0], curve._stages[-1]
    assert (set(first.groups), set(last.groups)) == ({*range(16)}, {*range(16, 32)})
    assert len(np.unique(first.risks)) == first.risks.size  # none copies another


def test_no_two_populations_share_a_seed():
    seeds = [Settings(s, 1).seed_of(p) for s in range(9) for p in range(9)]
    assert len({seed % 2**32 for seed in seeds}) == 81  # all that the CPU's stream uses


def test_sample_draws_from_every_population(bowl):
    two = in_populations(rb.Landscape)(bowl.target._function, 3)
    halves = rb.sample(two, 3, effort=0.05).chunk(2)
    assert not torch.equal(*halves)
    for half in halves:
        assert abs(half.square().mean() - 1 / 4) < 4 * 2**0.5 / 4 / half.numel() ** 0.5


@pytest.mark.parametrize(
    ("scored", "kept"),
    [([], [1, 3, 5, 7]), ([0, 1], [0, 1, 4, 7]), (range(8), [1, 3, 5, 7])],
)
def test_merging_thins_evenly_and_keeps_held_out_scores(scored, kept):
    risks = np.arange(8.0)[:, None]
    holdout = np.where(np.isin(risks, scored), risks + 10, np.nan)
    long = Stage(1, False, np.array([0]), 0.2, {"risk": risks, "holdout": holdout})
    records = {"risk": -risks[:4], "holdout": holdout[:4]}
    short = Stage(1, False, np.array([1]), 0.4, records)
    merged = merge([long, short])
    np.testing.assert_equal(merged.risks.T, [kept, [-0.0, -1, -2, -3]])
    np.testing.assert_equal(merged.holdout, np.hstack([holdout[kept], holdout[:4]]))
    assert (list(merged.groups), merged.acceptance) == ([0, 1], pytest.approx(0.3))


def test_chains_cannot_change_their_kind_of_device(bowl):
    settings = Settings(0, 0.02)
    population = Population(bowl.target, bowl.target.choose(settings), settings, 0)
    with pytest.raises(ValueError, match="began on cuda"):
        population.restore({"device": np.array("cuda")})


@pytest.mark.parametrize(
    ("top", "costly", "cheap"), [(160, 160, 150), (180, 140, 150), (300, 150, 150)]
)
def test_a_costly_schedule_has_no_short_last_step(top, costly, cheap):
    plan, stages = Plan(2, 1, 1, 3, 1), [flat(0), flat(100)]
    for flag, beta in [(True, costly), (False, cheap)]:
        request = RoundTrip(top, 1).after(stages, replace(plan, costly=flag))
        assert request.likelihood.beta == beta


@pytest.mark.parametrize("schedule", [RoundTrip(1000, 1), Draws(1000, 1)], ids=repr)
def test_the_work_left_is_foreseen_on_a_steady_schedule(schedule):
    plan, stages = Plan(16, 8, 1, 3, 1), [flat(0), flat(1)]
    foreseen, costs = [], []
    while request := schedule.after(stages, plan):
        foreseen.append(schedule.work_left(stages, plan))
        costs.append(request.length + 1.5 * request.turn)
        stages.append(replace(flat(request.likelihood.beta), heating=request.heating))
    assert foreseen == [sum(costs[i:]) for i in range(len(costs))]
    assert Draws(math.inf, 1).work_left(stages[:3], plan) is None


def test_short_steps_to_come_are_foreseen_while_the_steps_are_still_long():
    """β first grows by half at each stage, and in the end by a fourteenth."""
    bowl = rb.Landscape(lambda w: w.square().sum(1) / 2, 200)
    stages = rb.risk_entropy(bowl, 100, effort=0.02)._stages
    foreseen = RoundTrip(100, 200).work_left(stages[:2], Plan(16, 8, 1, 3, 1))
    assert stages[2].beta == pytest.approx(1.5 * stages[1].beta)
    assert foreseen == pytest.approx(len(stages), rel=0.3)


def test_the_status_goes_to_a_file_if_one_is_named(tmp_path, monkeypatch, capsys):
    path, lines, minutes = tmp_path / "status", [], itertools.count(step=60)
    monkeypatch.setenv("RISKBOOK_PROGRESS", str(path))
    monkeypatch.setattr(progress.time, "perf_counter", lambda: next(minutes))

    def read(stages):
        lines.append(path.read_text(encoding="utf-8"))
        return stages[-1].heating and stages[-1].beta == 0

    with interrupted(read):
        rb.risk_entropy(valley(), **QUICK)
    assert lines[0] == "cooling, β=0 of 2"
    assert all(line.endswith(" min left") for line in lines[1:-1])
    assert lines[-2].startswith("heating") and lines[-2].endswith("about 2 min left")
    assert path.read_text() == "" and list(tmp_path.iterdir()) == [path]
    monkeypatch.setenv("RISKBOOK_PROGRESS", str(tmp_path / "absent" / "status"))
    rb.risk_entropy(valley(), 0.01, effort=0.02)
    assert capsys.readouterr() == ("", "")
