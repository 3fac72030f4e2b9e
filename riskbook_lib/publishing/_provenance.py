"""How a long run was made: its command, its code's versions and its cost."""

import importlib.metadata
import json
import platform
import shlex
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import riskbook_lib as rb
from riskbook_lib.publishing._book import LIBRARY, book_root, chapter_paths
from riskbook_lib.publishing._parameters import as_text, defaults


@dataclass(frozen=True)
class Provenance:
    """How a stored result was made."""

    command: str
    data: str
    settings: dict[str, Any]
    seed: int
    hardware: str
    versions: dict[str, str]
    date: str
    seconds: float
    cpu_seconds: float

    @property
    def on_cpu(self) -> bool:
        """Whether no GPU took part, so that `cpu_seconds` is the run's cost."""
        return all("(cpu" in device for device in self.hardware.split("; "))


def command_for(chapter: str) -> str:
    """The command for the parameters of this notebook, however it was started."""
    words = ["riskbook", "run", chapter]
    path = chapter_paths(book_root()).get(chapter)
    for name, default in defaults(path).items() if path else ():
        value = getattr(sys.modules["__main__"], name, default)
        if name != "remake" and as_text(value) != as_text(default):
            words += ["-p", name, as_text(value)]
    return shlex.join(words)


def current_versions() -> dict[str, str]:
    versions = {"riskbook": rb.__version__, "python": platform.python_version()}
    versions |= {p: importlib.metadata.version(p) for p in ("torch", "numpy")}
    if commit := _commit(LIBRARY.parent):
        versions["commit"] = commit
    return versions


def _commit(folder: Path) -> str:
    """Of the checkout in `folder`, "-dirty" if edited, or of an install from git."""
    with suppress(OSError, KeyError, ImportError):
        if (folder / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            return done.stdout.strip()
        origin = importlib.metadata.distribution("riskbook").read_text(
            "direct_url.json"
        )
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    return ""
