"""One line on how far a run has got: on a bar, or in a file that a command relays.

The command line loads this without torch.
"""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from riskbook_lib._files import atomic_write

PROGRESS_VARIABLE = "RISKBOOK_PROGRESS"  # "0" for silence, "1" for a bar, or a file
_HEADING_VARIABLE = "_RISKBOOK_HEADING"  # a variable, so that local workers have it too
_REFRESH, _LOG_REFRESH = 0.5, 60.0  # seconds, on a terminal and in a log


def shows_bar() -> bool:
    return os.environ.get(PROGRESS_VARIABLE, "") in ("", "1")


class StatusLine:
    def __init__(self, status: str) -> None:
        # tqdm.auto would leave widget state, and so outside requests, in a built page.
        self._bar = tqdm(
            desc=status,
            total=1,
            leave=False,
            disable=not shows_bar(),
            bar_format="|{bar:20}| {desc}",
            miniters=0,
        )

    def show(self, status: str, share_done: float, at_once: bool = True) -> None:
        _write(status)
        self._bar.n = share_done
        self._bar.set_description_str(status, refresh=at_once)
        self._bar.update(0)

    def close(self) -> None:
        self._bar.close()
        _write("")


@contextmanager
def heading(text: str) -> Iterator[None]:
    """Begin each line in the file with `text`, which says what the run is part of."""
    os.environ[_HEADING_VARIABLE] = text
    _write("")
    try:
        yield
    finally:
        os.environ.pop(_HEADING_VARIABLE, None)
        _write("")


def _write(status: str) -> None:
    if not shows_bar() and (name := os.environ[PROGRESS_VARIABLE]) != "0":
        line = ": ".join(filter(None, [os.environ.get(_HEADING_VARIABLE), status]))
        # A status that nobody can read is no reason to lose a run.
        with suppress(OSError), atomic_write(Path(name)) as file:
            file.write(line.encode())


@contextmanager
def relaying() -> Iterator[dict[str, str]]:
    """Show on standard error the line of any run that has the variable yielded."""
    if os.environ.get(PROGRESS_VARIABLE) == "0":
        yield {}
        return
    ended = threading.Event()
    with tempfile.TemporaryDirectory(prefix="riskbook-") as folder:
        (file := Path(folder, "status")).touch()
        relay = threading.Thread(target=_relay, args=(file, ended), daemon=True)
        relay.start()
        try:
            yield {PROGRESS_VARIABLE: str(file)}
        finally:
            ended.set()
            relay.join()


def _relay(file: Path, ended: threading.Event) -> None:
    in_log = not sys.stderr.isatty()
    # Below papermill's bar, which counts the cells.
    with tqdm(bar_format="{desc}", position=1, leave=False, disable=in_log) as bar:
        while not ended.wait(_LOG_REFRESH if in_log else _REFRESH):
            with suppress(OSError):  # Windows cannot read a file as it is replaced
                bar.set_description_str(line := file.read_text("utf-8"))
                if line and in_log:
                    print(line, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
