"""Run a build's chapters, in turn or several at once."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed

from riskbook_lib.commands.build.run import ChapterRun
from riskbook_lib.commands.build.status import stamp


def refresh(runs: list[ChapterRun], jobs: int) -> None:
    """Run each chapter whose output is stale, and say how it went."""
    stale = []
    for run in runs:
        if run.is_current():
            print(f"{run.chapter.name}: unchanged")
        else:
            stale.append(run)
    if jobs == 1 or len(stale) < 2:
        for run in stale:
            print(f"{run.chapter.name}: ", end="", flush=True)
            print(_execute(run))
        return
    # Processes, as a run changes the working folder.
    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(jobs, spawn, _share_cores, (jobs,))
    try:
        names = {pool.submit(_execute, run): run.chapter.name for run in stale}
        for done in as_completed(names):
            print(f"{names[done]}: {done.result()}", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)


def _share_cores(jobs: int) -> None:
    # Slurm and taskset allow fewer cores than the machine has. Only Linux tells which.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (cores or 1) // jobs)))


def _execute(run: ChapterRun) -> str:
    run.execute()
    stamp(run)
    return f"ran in {run.record['seconds']:.0f} s"
