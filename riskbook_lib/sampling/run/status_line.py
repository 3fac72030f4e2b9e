"""Where a run says how far it has got. The command line loads this without torch."""

import os
from pathlib import Path

PROGRESS_VARIABLE = "RISKBOOK_PROGRESS"  # "0" for silence, "1" for a bar, or a file


def is_silent() -> bool:
    return os.environ.get(PROGRESS_VARIABLE) == "0"


def status_file() -> Path | None:
    value = os.environ.get(PROGRESS_VARIABLE, "")
    return None if value in ("", "0", "1") else Path(value)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
