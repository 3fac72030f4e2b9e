"""The one annealing loop, which every sampler runs with a schedule of its own."""

import math
import time
import warnings
from contextlib import closing
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import torch

from riskbook_lib import __version__
from riskbook_lib.sampling.devices import full_precision
from riskbook_lib.sampling.run.checkpoint import Checkpoint, Run
from riskbook_lib.sampling.run.plan import Plan, Settings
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
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise ValueError(f"seed must be a whole number from 0 up, not {seed!r}.")
    if not isinstance(effort, Real) or not 0 < float(effort) < math.inf:
        raise ValueError(f"effort must be a positive number, not {effort!r}.")
    if chains is not None and not (
        isinstance(chains, Integral) and fewest_chains <= int(chains) < 2**31
    ):
        raise ValueError(
            f"chains must be a whole number from {fewest_chains} up, not {chains!r}."
        )
    if kernel not in target.KERNELS:
        raise ValueError(
            f"kernel={kernel!r} is unknown. Choose from: {', '.join(target.KERNELS)}."
        )
    if observe is not None and not callable(observe):
        raise TypeError(f"observe must be a function of the weights, not {observe!r}.")
    if best_known is not None:
        best_known = target.whiten(best_known).detach().cpu().numpy()
    return Settings(
        int(seed), float(effort), kernel, chains and int(chains), best_known
    )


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
        run = file.read(lambda given: schedule.adjust(workers.plan(given)))
        if (request := schedule.after(run.stages, run.plan)) is None:
            return run
        file.require_writable()
        _warn_of_waste(run.plan, executor)
        workers.start(run.plan, settings, file.take_snapshots())
        deadline, began = began + time_limit, began - run.seconds
        run.versions = {"riskbook": __version__, "torch": str(torch.__version__)}
        progress = Progress(schedule, run.plan, run.stages, run.seconds)
        with closing(progress):
            while request:
                if request.turn:
                    file.set_aside(workers.snapshots)
                _add(run, workers.visit(request))
                if request.rewind and (cooled := file.take_back(workers.snapshots)):
                    workers.start(run.plan, settings, cooled)
                now, length = time.perf_counter(), request.length
                if progress.pace:
                    work = (deadline - now) / progress.pace
                    schedule = schedule.within(work, run.stages, run.plan)
                run.seconds, progress.schedule = now - began, schedule
                request = schedule.after(run.stages, run.plan)
                file.write(run, workers.snapshots, last=request is None)
                progress.advance(length)
    return run


def _warn_of_waste(plan: Plan, executor: Any) -> None:
    if plan.slow:
        warnings.warn(SlowMovesWarning(plan.reason), stacklevel=4)
    if executor is not None and plan.populations == 1:
        warnings.warn(
            "This run has one population of chains, so only one worker will be busy. "
            "Raise effort or chains, or leave out executor.",
            IdleWorkersWarning,
            stacklevel=4,
        )


def _add(run: Run, report: Report) -> None:
    stage = merge([stage for stage, _ in report.visits])
    # A run that began in an earlier release goes on recording what it did then.
    names = (run.stages or [stage])[0].records
    run.stages.append(replace(stage, records={n: stage.records[n] for n in names}))
    if kept := [positions for _, positions in report.visits if positions is not None]:
        earlier = [] if run.draws is None else [run.draws]
        run.draws = np.concatenate([*earlier, np.concatenate(kept)], 1)
    run.cpu_seconds += report.cpu_seconds
    run.hardware |= report.hardware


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
