"""Show on the terminal what a chapter's long run says of its progress."""

import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from riskbook_lib.sampling.run.status_line import is_silent

_REFRESH, _LOG_REFRESH = 0.5, 60.0  # seconds, on a terminal and in a log


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8").strip()
    except (OSError, ValueError):
        return ""


@contextmanager
def showing() -> Iterator[str]:
    """Yield a value for RISKBOOK_PROGRESS, and show what a chapter writes there."""
    if is_silent():
        yield "0"
        return
    ended = threading.Event()
    with tempfile.TemporaryDirectory(prefix="riskbook-") as folder:
        file = Path(folder, "status")
        watcher = threading.Thread(target=_watch, args=(file, ended), daemon=True)
        watcher.start()
        try:
            yield str(file)
        finally:
            ended.set()
            watcher.join()


def _watch(file: Path, ended: threading.Event) -> None:
    terminal = sys.stderr.isatty()
    logged, due = ("", ""), 0.0
    # Below papermill's bar, which counts the cells.
    with tqdm(
        bar_format="{desc}", position=1, leave=False, disable=not terminal
    ) as bar:
        while not ended.wait(_REFRESH):
            parts = name, status = _read(file.with_suffix(".heading")), _read(file)
            line = ": ".join(filter(None, parts))
            bar.set_description_str(line)
            news = name != logged[0] or (parts != logged and time.monotonic() > due)
            # A log gets only the long runs, and few lines of each.
            if name and status and news and not terminal:
                print(line, file=sys.stderr, flush=True)
                logged, due = parts, time.monotonic() + _LOG_REFRESH
