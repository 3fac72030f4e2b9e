"""The `riskbook measure` command's options. Its work loads torch only when it runs."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any


def add_command(commands: "argparse._SubParsersAction[Any]") -> None:
    parser = commands.add_parser(
        "measure",
        help="measure the risk entropy of your own model",
        description="Measure a model's risk entropy, and set its predicted learning "
        "curve beside training. Writes curve.npz, a plot, the numbers as JSON and a "
        "summary of how far to trust them.",
    )
    parser.set_defaults(action=_measure)
    _add_run_options(parser.add_argument)
    _add_data_options(parser.add_argument_group("reading DATA").add_argument)


def _add_run_options(add: Callable[..., object]) -> None:
    add(
        "models",
        nargs="+",
        metavar="MODULE:FACTORY",
        help="a function or class that takes no arguments and returns an nn.Module, "
        "as in nets:small or path/to/nets.py:small; give several to compare them",
    )
    add(
        "data",
        metavar="DATA",
        help="a CSV, Excel, Parquet or .npz file, a folder with a subfolder of images "
        "for each class, or one of mnist, mnist-full and cifar10",
    )
    out = Path("_build", "measure")
    add("--out", type=Path, default=out, metavar="DIR", help=f"default: {out}")
    losses = "zero-one", "cross-entropy", "squared-error"
    add("--loss", choices=losses, default="zero-one", help="default: zero-one")
    whole = partial(add, type=_number(int, zero=True), metavar="N")
    real = partial(add, type=_number(float))
    whole("--scored", type=_COUNT, help="examples to score (default: 2/3, up to 500)")
    whole("--held-out", help="other examples to watch (default: as many, or the rest)")
    real("--beta-max", metavar="BETA", help="how deep to go (default: scored / 2)")
    real("--effort", default=1.0, help="scales the run's length")
    real(
        "--time-limit",
        default=math.inf,
        metavar="SECONDS",
        help="report what was reached by then; the same command goes further",
    )
    whole("--training-sets", default=6, help="networks trained per size (default: 6)")
    add(
        "--prior",
        type=_scale,
        action="append",
        default=[],
        metavar="[NAME=]SCALE",
        help="the prior's standard deviation, for all parameters or for one; may be "
        "repeated",
    )
    whole("--seed", default=0, help="default: 0")
    add("--device", default="auto", help="cpu, cuda, mps or auto (the default)")
    add("--scheduler", metavar="ADDRESS", help="use this Dask scheduler's workers")


def _add_data_options(add: Callable[..., object]) -> None:
    add("--raw", action="store_true", help="do not standardise the data")
    add("--label", metavar="COLUMN", help="the labels' column, by name or number")
    columns = partial(add, action="append", default=[], metavar="COLUMN")
    columns("--drop", help="leave out a column; may be repeated, as may the next two")
    columns("--keep", help="use a column that seems to name or count the rows")
    columns("--categorical", help="one-hot encode a column that holds numbers")
    add(
        "--skip-incomplete",
        action="store_true",
        help="leave out rows that lack a value",
    )
    add(
        "--skip-lines",
        type=lambda text: map(_COUNT, text.split(",")),
        action="extend",
        default=[],
        metavar="N,N",
        help="leave out these lines, such as units or totals",
    )
    add(
        "--header",
        type=lambda text: 0 if text == "none" else _COUNT(text),
        metavar="LINE|none",
        help="the line that names the columns, counting from 1",
    )
    add("--comments", choices=("skip", "keep"), help="for lines that start with #")
    add("--delimiter", type=_delimiter, help="tab, space or one character")
    add("--decimal", choices=("point", "comma"), help="the decimal mark")
    add("--sheet", metavar="NAME", help="the sheet of an Excel file")
    add("--resize", type=_COUNT, metavar="N", help="make a folder's images N x N")
    add(
        "--class-level", type=_COUNT, metavar="N", help="the depth of the class folders"
    )


def _number(kind: type, zero: bool = False) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value: float = kind(text)
        except ValueError:
            value = math.nan
        if not 0 <= value < 2**63 or not (value or zero):
            raise argparse.ArgumentTypeError(
                f"expected a {'whole ' * (kind is int)}number "
                f"{'from 0 up' if zero else 'above 0'}, not {text!r}"
            )
        return value

    return parse


_COUNT = _number(int)


def _delimiter(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character.encode()) != 1:
        raise argparse.ArgumentTypeError("expected tab, space or one ASCII character")
    return character


def _scale(text: str) -> tuple[str, float]:
    name, _, scale = text.rpartition("=")
    return name, _number(float, zero=True)(scale)


def _measure(root: Path, options: argparse.Namespace) -> None:
    from riskbook_lib.commands.measure.run import measure

    measure(options)
