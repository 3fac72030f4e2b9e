"""The devices, workers and style of a command, which reach chapters as variables."""

import logging
import os
import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from riskbook_lib.publishing import _workers
from riskbook_lib.publishing._book import BookError


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for this process and those that it starts."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def worker_variables(count: int | None, scheduler: str | None) -> dict[str, str]:
    if not (count or scheduler):
        return {}
    if scheduler:
        _workers.connect(scheduler).close()  # to fail before anything runs
    return {
        _workers.SCHEDULER_VARIABLE: scheduler or "",
        _workers.WORKERS_VARIABLE: str(count or ""),
    }


def device_variables(requested: Iterable[str | None]) -> dict[str, str]:
    """Refuse a missing device, and give any advice on the GPU once for all chapters."""
    if not (names := {name for name in requested if name is not None}):
        return {}
    from riskbook_lib.sampling.devices import UnusableGPUWarning, resolve_device

    with warnings.catch_warnings(record=True) as advice:
        warnings.simplefilter("always", UnusableGPUWarning)
        try:
            kinds = {resolve_device(name).type for name in names}
        except ValueError as error:
            raise BookError(str(error)) from None
    for warning in advice:
        print(f"Note: {warning.message}", file=sys.stderr)
    # Even on a CPU, a backward pass or an optimiser starts any card that it can see.
    return {} if "cuda" in kinds else {"CUDA_VISIBLE_DEVICES": "-1"}


def style_variables(path: Path | None) -> dict[str, str]:
    """Refuse a matplotlib style with a bad line, or whose font or TeX is absent."""
    if path is None:
        return {}
    import matplotlib
    from matplotlib.font_manager import FontProperties, findfont

    from riskbook_lib.style import FILE_VARIABLE

    def refuse(record: logging.LogRecord) -> bool:
        raise ValueError(record.getMessage())

    # matplotlib only logs a bad line, and carries on.
    (log := logging.getLogger("matplotlib")).addFilter(refuse)
    try:
        with matplotlib.rc_context(fname=path):
            if not matplotlib.rcParams["text.usetex"]:
                findfont(FontProperties(), fallback_to_default=False)
            elif not shutil.which("latex"):
                raise ValueError("text.usetex needs latex, which is not installed")
    except (OSError, ValueError) as error:
        raise BookError(f"--style {path} cannot be used: {error}") from None
    finally:
        log.removeFilter(refuse)
    return {FILE_VARIABLE: str(path.absolute())}
