"""A line on a long run's progress, passed from the kernel to the terminal in files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from riskbook_lib.sampling.run.status_line import is_silent, status_file


def report(status: str) -> None:
    """Say how far the long run has got, as `risk_entropy` does for itself."""
    if file := status_file():
        _write(file, status)
    elif not is_silent():
        print(status, file=sys.stderr)


@contextmanager
def heading(text: str) -> Iterator[None]:
    """Name the long run that the status is about."""
    file = status_file()
    if file:
        _write(file, "")
        _write(file.with_suffix(".heading"), text)
    try:
        yield
    finally:
        if file:
            _write(file.with_suffix(".heading"), "")


def _write(file: Path, text: str) -> None:
    with suppress(OSError):  # no run should end for want of its status
        file.write_text(text, "utf-8")
