"""The `riskbook` command."""

import argparse
import io
import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from riskbook_lib.commands.book import PROFILES, Chapter, chapters, find_chapter
from riskbook_lib.commands.environment import (
    device_variables,
    style_variables,
    variables,
    worker_variables,
)
from riskbook_lib.commands.measure import options as measure_options
from riskbook_lib.publishing._book import ROOT, BookError

_BUILD = Path("_build")
_EXTRAS = {"dask": "dask", "distributed": "dask", "playwright": "pdf", "pypdf": "pdf"}


def main(arguments: Sequence[str] | None = None, root: Path = ROOT) -> int:
    """Carry out a command on the book in `root`, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot carry β
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    try:
        options.action(root, options)
    except BrokenPipeError:  # as in `riskbook list | head`
        return 1
    except (BookError, OSError) as error:
        print(f"riskbook: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(str(error.name).partition(".")[0], "book")
        print(
            f"riskbook: {error.name} is not installed. Run: pip install "
            f'"SOURCE[{extra}]", where SOURCE is the clone or file of Riskbook.',
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        print("riskbook: interrupted. Earlier output is untouched.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="riskbook",
        description="Run the book's chapters, build its site, or measure a model.",
    )
    commands = parser.add_subparsers(required=True, dest="command")
    listing = commands.add_parser("list", help="chapters, parameters and run times")
    listing.set_defaults(action=_list)

    run = commands.add_parser(
        "run", help="run a chapter; write its notebook and figures"
    )
    run.set_defaults(action=_run)
    run.add_argument(
        "--style", type=Path, metavar="FILE", help="a matplotlib style to lay over ours"
    )

    remake = commands.add_parser(
        "remake", help="make a chapter's long runs again; needs no Jupyter"
    )
    remake.set_defaults(action=_remake)
    for command in (run, remake):
        _add_chapter(command)
    remake.add_argument(
        "names", nargs="*", metavar="NAME", help="its long runs (default: all)"
    )

    build = commands.add_parser("build", help="run what has changed and build the site")
    build.set_defaults(action=_build)
    build.add_argument(
        "--only", nargs="+", default=[], metavar="CHAPTER", help="preview just these"
    )
    build.add_argument(
        "--jobs", type=_count, default=1, metavar="N", help="chapters to run at once"
    )
    build.add_argument(
        "--pdf", action="store_true", help="add the whole book as a PDF; needs Chromium"
    )
    for command in (run, build):
        command.add_argument(
            "--profile", choices=PROFILES, default="quick", help="default: quick"
        )
    _add_resources(run, _BUILD / "runs", "DIR/CHAPTER")
    _add_resources(remake, _BUILD / "runs", "DIR/results/CHAPTER")
    _add_resources(build, _BUILD, "DIR/html")
    measure_options.add_command(commands)
    return parser


def _add_chapter(command: argparse.ArgumentParser) -> None:
    command.add_argument("chapter", help="a name from `riskbook list`")
    command.add_argument(
        "-p",
        dest="given",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter; may be repeated",
    )
    # Before Python 3.14, argparse takes a value such as -1e-3 for an option.
    command._negative_number_matcher = re.compile(r"-\.?\d")


def _add_resources(command: argparse.ArgumentParser, out: Path, written: str) -> None:
    command.add_argument(
        "--out",
        type=Path,
        default=out,
        metavar="DIR",
        help=f"write {written} (default: {out})",
    )
    command.add_argument(
        "--device",
        metavar="NAME",
        help="cpu, cuda, cuda:N, mps or auto, for each chapter that takes a device",
    )
    spread = command.add_mutually_exclusive_group()
    spread.add_argument(
        "--workers",
        type=_count,
        metavar="N",
        help="spread long runs over N local processes, which share out any GPUs",
    )
    spread.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="spread long runs over the workers of this Dask scheduler",
    )


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number from 1 up, not {text!r}")
    return int(text)


def _list(root: Path, options: argparse.Namespace) -> None:
    # The times of the last build here take the place of those that come with the book.
    times: dict[str, str] = {}
    for folder, where in ((root / "book", "on two cores"), (_BUILD, "here")):
        if (path := folder / "run-times.json").exists():
            measured = json.loads(path.read_text())
            times |= {name: f"{s:.0f} s {where}" for name, s in measured.items()}
    for name, chapter in chapters(root).items():
        print(f"{name}: {chapter.title} ({times.get(name, 'not timed yet')})")
        for line in chapter.source_of("parameters").splitlines():
            print(f"    {line}")
        for parameter, value in chapter.overrides("full").items():
            print(f"    --profile full sets {parameter} = {value!r}")
        print()


@contextmanager
def _running(
    chapter: Chapter, overrides: dict[str, Any], options: argparse.Namespace
) -> Iterator[None]:
    """Give a chapter its device and workers, and if it stops say how to resume."""
    devices = [options.device, (chapter.defaults | overrides).get("device")]
    workers = worker_variables(options.workers, options.scheduler)
    with variables(device_variables(devices) | workers):
        try:
            yield
        except (BookError, KeyboardInterrupt):
            if (kept := chapter.kept_in(options.out)).exists():
                print(f"Run it again to resume from {kept}", file=sys.stderr)
            raise


def _say_results(results: Sequence[Path], kept: Path) -> None:
    for path in results:
        print(f"Results:  {path}")
    print(f"Delete {kept} to make them afresh with the same settings.")


def _run(root: Path, options: argparse.Namespace) -> None:
    chapter = find_chapter(root, options.chapter)
    given = chapter.on_device(options.device) + options.given
    overrides = chapter.overrides(options.profile, given)
    from riskbook_lib.commands.build.run import ChapterRun

    style = style_variables(options.style)
    run = ChapterRun(chapter, overrides, options.out / chapter.name)
    with variables(style), _running(chapter, overrides, options):
        run.execute()
    for remark in run.warnings() + run.misses():
        print(f"Note: {remark}", file=sys.stderr)
    print(f"Ran in {run.record['seconds']:.0f} s")
    print(f"Notebook: {run.folder / chapter.ipynb}\nFigures:  {run.folder / 'figures'}")
    if (results := run.folder / "results").exists():
        _say_results([results], chapter.kept_in(options.out))


def _remake(root: Path, options: argparse.Namespace) -> None:
    chapter = find_chapter(root, options.chapter)
    if "remake" not in chapter.defaults:
        others = [name for name, c in chapters(root).items() if "remake" in c.defaults]
        raise BookError(
            f"{chapter.name} has no long runs. Choose from: {', '.join(others)}"
        )
    if "remake" in dict(options.given):
        raise BookError(
            f"Name long runs without -p: riskbook remake {chapter.name} NAME"
        )
    asked = [("remake", ",".join(options.names) or "all")]
    overrides = chapter.parse(chapter.on_device(options.device) + options.given + asked)
    from riskbook_lib.commands.remake import remake

    with _running(chapter, overrides, options):
        results = remake(chapter, overrides, options.out)
    _say_results(results, chapter.kept_in(options.out))


def _build(root: Path, options: argparse.Namespace) -> None:
    from riskbook_lib.commands.build.site import build

    with variables(worker_variables(options.workers, options.scheduler)):
        front_page = build(
            root,
            options.out,
            options.profile,
            options.only,
            options.jobs,
            options.device,
            options.pdf,
        )
    print(f"The book is at {front_page}")
