"""The workers that long runs are spread over."""

import multiprocessing
import os
import pickle
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import cloudpickle

if TYPE_CHECKING:
    import torch

WORKERS_VARIABLE, SCHEDULER_VARIABLE = "RISKBOOK_WORKERS", "RISKBOOK_SCHEDULER"


@contextmanager
def chosen_executor() -> Iterator[Executor | None]:
    """The executor that the environment asks for, if it asks for one."""
    if address := os.environ.get(SCHEDULER_VARIABLE):
        with connect(address) as client:
            yield client.get_executor(pure=False)
    elif count := os.environ.get(WORKERS_VARIABLE):
        if not count.isdecimal() or int(count) < 1:
            raise ValueError(f"{WORKERS_VARIABLE} must be 1 or more, not {count!r}.")
        with _local_workers(int(count)) as pool:
            yield pool
    else:
        yield None


def connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from error


@contextmanager
def _local_workers(count: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")  # a fork cannot use CUDA
    lifeline, held = context.Pipe(duplex=False)
    started = context.Value("i", 0)
    with ProcessPoolExecutor(count, context, _start, (lifeline, started)) as pool:
        try:
            yield pool
        except BaseException:
            held.close()  # or the pool would wait for hours of unwanted work
            raise


def _start(lifeline: Any, started: Any) -> None:
    """Give a new worker one thread, and the next of the machine's GPUs in turn."""

    def end_with_the_run() -> None:
        lifeline.poll(None)  # returns when the other end closes, even by SIGKILL
        os._exit(1)

    threading.Thread(target=end_with_the_run, daemon=True).start()
    import torch

    torch.set_num_threads(1)
    with started.get_lock():
        number, started.value = started.value, started.value + 1
    # This moves only plain "cuda", so a card that the user names by number still holds.
    if resolve_quietly("auto") == torch.device("cuda"):
        torch.cuda.set_device(number % torch.cuda.device_count())


def resolve_quietly(device: str) -> "torch.device":
    """Resolve `device` in a process whose parent has reported any unusable GPU.

    PyTorch and `resolve_device` each warn once in a process, so both then stay silent.
    """
    from riskbook_lib.sampling.devices import UnusableGPUWarning, resolve_device

    with warnings.catch_warnings(action="ignore", category=UnusableGPUWarning):
        return resolve_device(device)


def as_they_end(
    function: Callable[[Any], Any], arguments: Sequence[Any], spread: bool
) -> Generator[tuple[int, Any], None, None]:
    """Each argument's position, with `function` of it, in the order of their ends."""
    from riskbook_lib.sampling.run.workers import fan_out

    with chosen_executor() if spread else nullcontext() as executor:
        if executor is not None:  # plain pickle cannot send a notebook's functions
            function = partial(_call, cloudpickle.dumps(function))
        yield from fan_out(executor, [partial(function, one) for one in arguments])


def _call(sent: bytes, argument: Any) -> Any:
    return pickle.loads(sent)(argument)
