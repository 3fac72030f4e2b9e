"""Run one chapter with papermill."""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from riskbook_lib.commands.book import Chapter
from riskbook_lib.commands.build.fingerprint import data_folder, fingerprint
from riskbook_lib.commands.build.folders import replacing
from riskbook_lib.commands.environment import variables
from riskbook_lib.publishing._book import BookError
from riskbook_lib.publishing._figures import FOLDER_VARIABLE
from riskbook_lib.publishing._text import mark_of
from riskbook_lib.sampling.run.status_line import relaying

_FORMAT = 1
_LONGEST_SOCKET_FOLDER = 80  # bytes; a socket's whole path may have 103 on macOS
# The command has given the advice on an unusable GPU, which would now fail a build.
_QUIET_START = (
    "--IPKernelApp.code_to_run="
    "from riskbook_lib.publishing import _workers; _workers.resolve_quietly('auto');"
)


@dataclass(frozen=True)
class ChapterRun:
    """The folder that a run of `chapter` wrote, or is to write."""

    chapter: Chapter
    overrides: dict[str, Any]
    folder: Path

    @cached_property
    def notebook(self) -> Any:
        return nbformat.read(self.folder / self.chapter.ipynb, as_version=4)

    @property
    def record(self) -> dict[str, Any]:
        try:
            return json.loads((self.folder / "run.json").read_text())
        except (OSError, ValueError):
            return {}

    @property
    def parameters(self) -> dict[str, Any]:
        return self.chapter.defaults | self.overrides

    def is_current(self) -> bool:
        """Whether the folder holds, intact, what running again would write."""
        return (
            self.record.get("fingerprint") == fingerprint(self.chapter, self.overrides)
            and self.record["files"] == _sizes(self.folder)
            and not self.record["warned"]  # the cause may have been a passing one
        )

    def marks(self, kind: str) -> list[dict[str, Any]]:
        marks = map(mark_of, _outputs(self.notebook))
        return [mark for mark in marks if mark.get("kind") == kind]

    def warnings(self) -> list[str]:
        return [
            f"{self.chapter.name} warned:\n{text}" for text in _stderr(self.notebook)
        ]

    def misses(self) -> list[str]:
        return [
            f"{self.chapter.name}: the ledger's row for the {row['source']}, "
            f'{row["place"]} ("{row["says"]}"), does not hold: {row["miss"]}'
            for row in self.marks("claim")
            if row["miss"]
        ]

    def execute(self) -> None:
        """Run the chapter. A failure leaves what was in the folder as it was."""
        chapter, began = self.chapter, time.monotonic()
        record: dict[str, Any] = {
            "format": _FORMAT,
            "parameters": self.parameters,
            # Taken first, so that an edit during the run makes its result stale.
            "fingerprint": fingerprint(chapter, self.overrides),
        }
        failed = self.folder.absolute().with_name(f"{chapter.name}.failed.ipynb")
        with replacing(self.folder) as new:
            nbformat.write(chapter.notebook(self.overrides), new / chapter.ipynb)
            (new / "figures").mkdir()
            try:
                notebook = _papermill(self, new)
            except papermill.PapermillExecutionError as error:
                shutil.copy(new / chapter.ipynb, failed)
                trace = "\n".join(error.traceback) or f"{error.ename}: {error.evalue}"
                changes = ", ".join(f"{k} = {v!r}" for k, v in self.overrides.items())
                raise BookError(
                    f"{chapter.name} failed{changes and f' with {changes}'}:\n"
                    f"{uncoloured(trace)}\n"
                    f"The notebook as far as it ran is {failed}"
                ) from None
            except DeadKernelError:
                raise BookError(
                    f"The kernel running {chapter.name} died. Did memory run out?"
                ) from None
            record["seconds"] = round(time.monotonic() - began, 1)
            record |= {"warned": bool(_stderr(notebook)), "files": _sizes(new)}
            (new / "run.json").write_text(json.dumps(record, indent=1))
        failed.unlink(missing_ok=True)
        self.__dict__.pop("notebook", None)


class _Kernel(AsyncKernelManager):
    """Runs this Python, even if the user has registered another as "python3"."""

    def __init__(self, **options: Any) -> None:
        native = KernelSpecManager(kernel_dirs=[])
        super().__init__(kernel_spec_manager=native, **options)
        if os.name == "posix":  # a private socket, rather than an open port
            self.transport = "ipc"
            folder = tempfile.gettempdir()
            if len(os.fsencode(folder)) > _LONGEST_SOCKET_FOLDER:
                folder = "/tmp"
            self.ip = os.path.join(folder, f"riskbook-{token_hex(4)}")


def _papermill(run: ChapterRun, folder: Path) -> Any:
    # On a new machine this builds the font cache, which warns if done in a chapter.
    import matplotlib.font_manager  # noqa: F401

    ipynb = run.chapter.ipynb
    places = run.chapter.variables(run.folder.parent, results=folder / "results")
    places |= {FOLDER_VARIABLE: str(folder / "figures"), "RISKBOOK_DATA": data_folder()}
    with relaying() as progress, variables(places | progress), contextlib.chdir(folder):
        notebook = papermill.execute_notebook(
            ipynb,
            ipynb,
            parameters=run.overrides,
            extra_arguments=[_QUIET_START] if "device" in run.parameters else [],
            start_timeout=600,  # from a network's disk, torch can take minutes to load
            progress_bar=sys.stderr.isatty() and {"leave": False},
            shutdown_kernel="immediate",  # else Ctrl-C ends in the kernel's traceback
            request_save_on_cell_execute=False,
            kernel_manager_class=_Kernel,
        )
    # papermill returns as if all were well after Ctrl-C or sys.exit().
    if any(cell.metadata.papermill.status != "completed" for cell in notebook.cells):
        if any(output.output_type == "error" for output in _outputs(notebook)):
            raise BookError(f"{ipynb} stopped before its last cell")
        raise KeyboardInterrupt
    return notebook


def _outputs(notebook: Any) -> Iterator[Any]:
    for cell in notebook.cells:
        yield from cell.get("outputs", [])


def _stderr(notebook: Any) -> list[str]:
    return [
        out.text.strip() for out in _outputs(notebook) if out.get("name") == "stderr"
    ]


def _sizes(folder: Path) -> dict[str, int]:
    paths = [*folder.glob("*.ipynb"), *folder.glob("figures/**/*.*")]
    paths += folder.glob("results/*/*.npz")
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}


def uncoloured(text: str) -> str:
    """`text` without a terminal's colour codes."""
    return re.sub(r"\x1b\[[\d;]*m", "", text)
