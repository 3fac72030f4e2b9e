"""Where a run's populations work: in this process, or on the workers of an executor."""

import copy
import pickle
import time
import warnings
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import numpy as np
import torch

from riskbook_lib.sampling.devices import describe, full_precision
from riskbook_lib.sampling.moves.chains import Choice
from riskbook_lib.sampling.run.plan import Settings
from riskbook_lib.sampling.run.population import Population, Snapshot
from riskbook_lib.sampling.run.stages import Request, Stage
from riskbook_lib.sampling.target import Target

Result = TypeVar("Result")


class IdleWorkersWarning(UserWarning):
    """A run is too small to keep more than one worker busy."""


class Report(NamedTuple):
    visits: list[tuple[Stage, np.ndarray | None]]  # one for each population
    cpu_seconds: float
    hardware: set[str]
    paths: list[dict[str, str]]  # each population's verdicts on the fast path


class LocalWorkers:
    """Populations that live in this process, and take turns or have a thread each."""

    def __init__(self, target: Target, threads: Executor | None) -> None:
        self._target, self._threads = target, threads
        self._populations: list[Population] = []

    def ask(self, question: Callable[[Target], Result]) -> Result:
        return question(self._target)

    def start(
        self, choice: Choice, settings: Settings, snapshots: list[Snapshot]
    ) -> None:
        self._populations = []
        for index in range(choice.plan.populations):
            # functional_call swaps a model's parameters, so threads can't share it.
            copied = self._threads and index
            own = copy.deepcopy(self._target) if copied else self._target
            self._populations.append(Population(own, choice, settings, index))
            if snapshots:
                self._populations[index].restore(snapshots[index])

    def visit(self, request: Request) -> Report:
        began = time.process_time()
        visits = _in_order(
            self._threads, [partial(each.visit, request) for each in self._populations]
        )
        hardware = describe(self._target.device)
        paths = [each.chains.path.verdicts for each in self._populations]
        return Report(visits, time.process_time() - began, {hardware}, paths)

    def snapshots(self) -> list[Snapshot]:
        return [population.snapshot() for population in self._populations]


class RemoteWorkers:
    """Populations that exist between stages only as snapshots, so any worker can go."""

    def __init__(self, target: Target, executor: Executor) -> None:
        self._executor = executor
        try:
            self._parcel = cloudpickle.dumps(target)  # plain pickle cannot send lambdas
        except (pickle.PickleError, AttributeError, RuntimeError, TypeError) as error:
            raise TypeError(
                f"The landscape cannot be sent to other processes ({error}). Keep "
                "open files and locks out of it, or use a ThreadPoolExecutor."
            ) from error

    def ask(self, question: Callable[[Target], Result]) -> Result:
        """A worker answers, as its device and memory are the ones that count."""
        return _in_order(self._executor, [partial(_ask, self._parcel, question)])[0]

    def start(
        self, choice: Choice, settings: Settings, snapshots: list[Snapshot]
    ) -> None:
        self._task = partial(_visit, self._parcel, choice, settings)
        self._snapshots = snapshots or [{} for _ in range(choice.plan.populations)]

    def visit(self, request: Request) -> Report:
        tasks = [
            partial(self._task, *each, request) for each in enumerate(self._snapshots)
        ]
        results = _in_order(self._executor, tasks)
        self._snapshots = [snapshot for _, snapshot in results]
        return Report(
            [report.visits[0] for report, _ in results],
            sum(report.cpu_seconds for report, _ in results),
            {name for report, _ in results for name in report.hardware},
            [report.paths[0] for report, _ in results],
        )

    def snapshots(self) -> list[Snapshot]:
        return self._snapshots


def workers_for(target: Target, executor: Any) -> LocalWorkers | RemoteWorkers:
    if hasattr(executor, "get_executor"):  # a Dask client
        executor = executor.get_executor(pure=False)  # or it would hash every task
    if executor is None or type(executor) is ThreadPoolExecutor:
        return LocalWorkers(target, executor)
    if isinstance(executor, Executor):
        return RemoteWorkers(target, executor)
    raise TypeError(
        "executor must be a concurrent.futures.Executor or a Dask Client, not "
        f"{executor!r}. For a scheduler's address, pass distributed.Client(address)."
    )


def _ask(parcel: bytes, question: Callable[[Target], Result]) -> Result:
    target: Target = pickle.loads(parcel)
    with torch.no_grad(), full_precision(target.device):
        return question(target)


def _visit(
    parcel: bytes,
    choice: Choice,
    settings: Settings,
    index: int,
    snapshot: Snapshot,
    request: Request,
) -> tuple[Report, Snapshot]:
    """One population for one stage. It changes nothing, so it is safe to run again."""
    # The process's clock would also count the tasks on a worker's other threads.
    clock = time.thread_time if torch.get_num_threads() == 1 else time.process_time
    began = clock()
    population = Population(pickle.loads(parcel), choice, settings, index)
    if snapshot:
        population.restore(snapshot)
    visit = population.visit(request)
    hardware = describe(population.target.device)
    paths = [population.chains.path.verdicts]
    return Report([visit], clock() - began, {hardware}, paths), population.snapshot()


def fan_out(
    executor: Executor | None, tasks: Iterable[Callable[[], Result]]
) -> Generator[tuple[int, Result], None, None]:
    """Each task's number and result, as they end. Stopping withdraws the rest."""
    if executor is None:
        yield from enumerate(task() for task in tasks)
        return
    numbers = {}
    with ExitStack() as cleanup:
        for number, task in enumerate(tasks):
            with warnings.catch_warnings():
                # Dask would have the data scattered, but then it dies with its worker.
                warnings.filterwarnings("ignore", "Sending large graph")
                future = executor.submit(_Opaque(task))
            cleanup.callback(future.cancel)
            numbers[future] = number
        for future in as_completed(numbers):
            yield numbers[future], future.result()


class _Opaque:
    """Dask would search a partial's arguments, and print them all into its name."""

    def __init__(self, task: Callable[[], Any]) -> None:
        self._task = task

    def __call__(self) -> Any:
        return self._task()


def _in_order(
    executor: Executor | None, tasks: Iterable[Callable[[], Result]]
) -> list[Result]:
    results = dict(fan_out(executor, tasks))
    return [results[number] for number in sorted(results)]
