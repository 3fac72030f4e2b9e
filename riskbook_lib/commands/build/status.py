"""The status page: when, on what and for how long each chapter and long run ran."""

import json
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from riskbook_lib import __version__
from riskbook_lib.commands.build.run import ChapterRun
from riskbook_lib.publishing._results import read_provenance
from riskbook_lib.publishing._text import markdown_table
from riskbook_lib.publishing._workers import resolve_quietly

_FORMAT = 1
_FILE = "machine.json"
_PACKAGES = ("torch", "numpy", "scipy", "matplotlib")


def stamp(run: ChapterRun) -> None:
    """Note this machine in a run just made: a later build may reuse it on another."""
    from riskbook_lib.sampling.devices import describe, resolve_device

    chosen = resolve_quietly(run.parameters.get("device", "cpu"))
    machine = {
        "Processor": describe(resolve_device("cpu")),
        "GPU": "none" if chosen.type == "cpu" else describe(chosen),
        "System": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
        "riskbook": __version__,
        **{name: version(name) for name in _PACKAGES},
    }
    date = datetime.now(UTC).date().isoformat()
    record = {"format": _FORMAT, "date": date, "machine": machine}
    (run.folder / _FILE).write_text(json.dumps(record, indent=1))


def status(runs: list[ChapterRun], profile: str) -> str:
    """Markdown for a page one folder below the site's root."""
    machines: list[dict[str, str]] = []
    rows = []
    for run in runs:
        date = set_up = "not recorded"
        if record := _stamp_of(run):
            if record["machine"] not in machines:
                machines.append(record["machine"])
            date = f"<time>{record['date']}</time>"
            set_up = str(machines.index(record["machine"]) + 1)
        link = f"[{run.chapter.title}](../notebooks/{run.chapter.ipynb})"
        rows.append([link, f"{run.record['seconds']:,.0f} s", date, set_up])
    minutes = sum(run.record["seconds"] for run in runs) / 60
    blocks = [
        f"With the `{profile}` profile, they took {minutes:.1f} minutes in all.",
        markdown_table(["Chapter", "Run time", "Date", "Set-up"], rows),
    ]
    for number, machine in enumerate(machines, 1):
        parts = markdown_table(["Part", "Used"], machine.items())
        blocks += [f"## Set-up {number}", parts]
    return "\n\n".join(blocks)


def stored_results(root: Path) -> str:
    rows = []
    for path in sorted((root / "book" / "results").glob("*/*.npz")):
        made = read_provenance(path)
        minutes = (made.cpu_seconds if made.on_cpu else made.seconds) / 60
        cost, date = f"{minutes:,.1f} on {made.hardware}", f"<time>{made.date}</time>"
        commit = made.versions.get("commit", "none recorded")
        rows.append([f"`{path.parent.name}/{path.stem}`", cost, date, commit])
    return markdown_table(["Result", "Minutes", "Date", "Commit"], rows)


def _stamp_of(run: ChapterRun) -> dict[str, Any]:
    try:
        record = json.loads((run.folder / _FILE).read_text())
    except (OSError, ValueError):
        return {}
    return record if record.get("format") == _FORMAT else {}
