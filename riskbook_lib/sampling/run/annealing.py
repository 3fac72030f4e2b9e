"""The one annealing loop, which every sampler runs with a schedule of its own."""

import math
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import torch

from riskbook_lib import __version__
from riskbook_lib._warnings import warn
from riskbook_lib.sampling.arguments import positive_number, whole_number
from riskbook_lib.sampling.devices import full_precision
from riskbook_lib.sampling.moves.chains import Choice
from riskbook_lib.sampling.run.checkpoint import Checkpoint, Run
from riskbook_lib.sampling.run.plan import Settings
from riskbook_lib.sampling.run.population import Population, Snapshot
from riskbook_lib.sampling.run.progress import Progress
from riskbook_lib.sampling.run.schedule import Schedule
from riskbook_lib.sampling.run.stages import merge
from riskbook_lib.sampling.run.workers import IdleWorkersWarning, Report, workers_for
from riskbook_lib.sampling.target import Target


class SlowMovesWarning(UserWarning):
    """A large model must move all its weights at once. `reason` says why."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f'{self.reason} Pass kernel="pcn" or "hmc" to choose that yourself.'


def checked_settings(
    target: Target,
    seed: int,
    effort: float,
    chains: int | None,
    kernel: str = "auto",
    *,
    fewest_chains: int = 2,  # to give an error bar
    best_known: Any = None,
    observe: Any = None,
) -> Settings:
    seed = whole_number("seed", seed, 0)
    effort = positive_number("effort", effort)
    if chains is not None:
        chains = whole_number("chains", chains, fewest_chains, below=2**31)
    if kernel not in target.KERNELS:
        raise ValueError(
            f"kernel={kernel!r} is unknown. Choose from: {', '.join(target.KERNELS)}."
        )
    if observe is not None and not callable(observe):
        raise TypeError(f"observe must be a function of the weights, not {observe!r}.")
    if best_known is not None:
        best_known = target.whiten(best_known).detach().cpu().numpy()
    return Settings(seed, effort, kernel, chains, best_known)


def anneal(
    target: Target,
    schedule: Schedule,
    settings: Settings,
    checkpoint: str | PathLike[str] | None,
    executor: Any,
    time_limit: float = math.inf,
) -> Run:
    """Make the stages that the schedule asks for, and that the checkpoint lacks."""
    began = time.perf_counter()
    with torch.no_grad(), full_precision(target.device):
        workers = workers_for(target, executor)
        file = Checkpoint(checkpoint, target, schedule.arguments, settings)
        run, snapshots = file.read(), file.take_snapshots()
        ended = run is not None and schedule.after(run.stages, run.plan) is None
        if run and ended and "generator" not in snapshots[0]:  # it kept no chains
            return run
        # The run's samples need not travel to the worker that chooses.
        begun = run and Run(run.plan, run.sampler, run.reason)
        choice = workers.ask(partial(_choose, schedule, settings, begun, ended))
        if choice is None:
            raise file.of_another_landscape("its sampler does not suit this one")
        if run and not workers.ask(partial(_still_fit, choice, settings, snapshots[0])):
            raise file.of_another_landscape("its chains now have other risks")
        if run and ended:
            return run
        run = run or Run(choice.plan, choice.sampler.name, choice.reason)
        run.plan = choice.plan
        schedule.require_memory(run.stages, run.plan)
        file.require_writable()
        _warn_of_waste(choice, executor)
        workers.start(choice, settings, snapshots)
        del snapshots  # which the workers have copied
        request = schedule.after(run.stages, run.plan)
        deadline, began = began + time_limit, began - run.seconds
        run.versions = {"riskbook": __version__, "torch": str(torch.__version__)}
        progress = Progress(schedule, run.plan, run.stages, run.seconds)
        with closing(progress):
            while request:
                if request.turn:
                    file.set_aside(workers.snapshots)
                _add(run, workers.visit(request))
                if (
                    len(run.stages) == 2
                ):  # the first from which the rest can be foreseen
                    schedule.require_memory(run.stages, run.plan)
                if request.rewind and (cooled := file.take_back(workers.snapshots)):
                    workers.start(choice, settings, cooled)
                now, length = time.perf_counter(), request.length
                if progress.pace:
                    work = (deadline - now) / progress.pace
                    schedule = schedule.within(work, run.stages, run.plan)
                run.seconds, progress.schedule = now - began, schedule
                request = schedule.after(run.stages, run.plan)
                file.write(run, workers.snapshots, last=request is None)
                progress.advance(length)
    return run


def _choose(
    schedule: Schedule,
    settings: Settings,
    begun: Run | None,
    ended: bool,
    target: Target,
) -> Choice | None:
    """The best sampler; or for a run that has begun, its own, at its own size."""
    for choice in schedule.candidates(target, settings):
        if begun is None or choice.sampler.name == begun.sampler:
            if begun:
                choice = choice._replace(plan=replace(choice.plan, **begun.plan.size))
            if not ended:
                target.require_memory(choice.sampler, choice.plan)
            return choice
    return None


def _still_fit(
    choice: Choice, settings: Settings, snapshot: Snapshot, target: Target
) -> bool:
    population = Population(target, choice, settings, 0)
    population.restore(snapshot)
    return population.chains.belong_to(target)


def _warn_of_waste(choice: Choice, executor: Any) -> None:
    if choice.slow:
        warn(SlowMovesWarning(choice.reason))
    if executor is not None and choice.plan.populations == 1:
        warn(
            "This run has one population of chains, so only one worker will be busy. "
            "Raise effort or chains, or leave out executor.",
            IdleWorkersWarning,
        )


def _add(run: Run, report: Report) -> None:
    run.stages.append(merge([stage for stage, _ in report.visits]))
    # A resumed sampler may record other things than it did. Only the common ones count.
    first, last = run.stages[0].records, run.stages[-1].records
    for name in first.keys() ^ last.keys():
        for stage in run.stages:
            stage.records.pop(name, None)
    if kept := [positions for _, positions in report.visits if positions is not None]:
        earlier = [] if run.draws is None else [run.draws]
        run.draws = np.concatenate([*earlier, np.concatenate(kept)], 1)
    run.cpu_seconds += report.cpu_seconds
    run.hardware |= report.hardware
    for path in report.paths:
        for part, verdict in path.items():
            if verdict not in run.path.setdefault(part, []):
                run.path[part].append(verdict)


def draws_of(
    run: Run, target: Target, settings: Settings, observe: Any
) -> list[torch.Tensor]:
    """The weights that the run kept, or what `observe` makes of them, draw by draw."""
    assert run.draws is not None
    # Any chains beyond those asked for only filled up the groups.
    positions = torch.from_numpy(run.draws[: settings.chains]).unbind(1)
    with torch.no_grad():
        weights = (target.weights(each.to(target.device)) for each in positions)
        return list(weights if observe is None else map(observe, weights))
