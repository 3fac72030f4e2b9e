"""Make a chapter's long runs again, by running it as a script with no Jupyter."""

import ast
import io
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import matplotlib

from riskbook_lib.commands.book import Chapter
from riskbook_lib.commands.environment import variables
from riskbook_lib.publishing import LongRuns
from riskbook_lib.publishing._book import BookError
from riskbook_lib.publishing._text import NO_PAGE_VARIABLE
from riskbook_lib.sampling.run.status_line import relaying


def remake(chapter: Chapter, overrides: dict[str, Any], out: Path) -> list[Path]:
    """Run `chapter` until it has made the runs that `remake` names; give the files."""
    matplotlib.use("agg")
    places = chapter.variables(out, results=out / "results")
    with (
        relaying() as progress,
        variables(places | progress | {NO_PAGE_VARIABLE: "1"}),
        redirect_stdout(io.StringIO()),  # what a chapter prints is for its page
        _as_main(chapter.defaults | overrides) as names,
    ):
        script = ast.parse(chapter.path.read_text("utf-8"))
        for statement in script.body[len(chapter.defaults) :]:
            _execute(statement, names, chapter)
            for runs in names.values():
                if isinstance(runs, LongRuns) and not runs._to_make():
                    return [runs._remade_path(name) for name in runs._remade]
    raise BookError(f"{chapter.name} ended without making {overrides['remake']!r}.")


@contextmanager
def _as_main(parameters: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """As in a kernel: workers get `__main__`'s functions, and provenance its values."""
    module, command = ModuleType("__main__"), sys.modules["__main__"]
    vars(module).update(parameters)
    sys.modules["__main__"] = module
    try:
        yield vars(module)
    finally:
        sys.modules["__main__"] = command


def _execute(statement: ast.stmt, names: dict[str, Any], chapter: Chapter) -> None:
    try:
        exec(compile(ast.Module([statement], []), chapter.path, "exec"), names)
    except BookError:
        raise
    except Exception:
        trace = traceback.format_exc().rstrip()
        raise BookError(f"{chapter.name} failed:\n{trace}") from None
