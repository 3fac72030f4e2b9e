"""A CSV file as a frame of text, without the titles and blank rows around it."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

MOST_CSV_BYTES = 2**27
MOST_CELLS = 2**28  # with every row as long as the longest
LABEL_NAMES = ("label", "labels", "class", "target", "y")
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")
_HEAD = 200  # rows from which the layout is judged
# pandas drops thousands marks wherever they stand, and would read 1,5 as 15.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def has_number(cells: Iterable[str]) -> bool:
    return any(form.fullmatch(cell) for cell in cells for form in _NUMBER.values())


def number(cell: str, mark: str) -> float:
    """The cell's value with this decimal mark, or NaN if it has none."""
    if not _NUMBER[mark].fullmatch(cell):
        return math.nan
    return float(re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(",", "."))


def read_cells(path: Path) -> tuple[pd.DataFrame, list[str] | None, str]:
    """The rows of data by line number, their header if any, and the delimiter."""
    lines = _text(path).split("\n")
    delimiter = max("\t;,| ", key=lambda each: _evenness(lines, each))
    rows = _split(lines, delimiter)
    header_line, first_line = _find_start(rows.head(_HEAD))
    data = rows.loc[first_line:]
    lengths = _lengths(data)
    width = lengths.head(_HEAD).mode().max()
    header = None
    if header_line is not None:
        header = rows.loc[header_line].tolist()
        for line in data.index[(data == header).all(axis=1)]:
            raise ValueError(f"line {line} repeats the header. Remove it.")
        named = _lengths(rows.loc[[header_line]]).item()
        open_ended = re.compile(rf'{re.escape(delimiter)} *("")?$').search
        if named < width and not open_ended(lines[header_line - 1]):
            if named < width - 1 or open_ended(lines[first_line - 1]):
                raise ValueError(
                    f"the header on line {header_line} has {named} cells but the rows "
                    f"have {width}. Put quotes round any cell that holds a comma."
                )
            header.insert(0, "")  # as R writes row names
        width = max(width, named)
        header = [header[0].removeprefix("#").strip(), *header[1:width]]
    for line, length in lengths[lengths > width].items():
        raise ValueError(
            f"line {line} has {length} cells where the others have {width}. Mend or "
            "remove it."
        )
    return data.iloc[:, :width], header, delimiter


def _text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MOST_CSV_BYTES + 1)
    if len(content) > MOST_CSV_BYTES:
        raise ValueError(
            f"a CSV file may have at most {MOST_CSV_BYTES / 2**20:g} MiB. Keep fewer "
            "rows, or save them as .npz."
        )
    # A table is not prose, so a reading is judged only by whether it decodes.
    reading = from_bytes(
        content, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS
    ).best()
    text = str(reading)
    if reading is None or "\0" in text:
        raise ValueError(
            "it is not a text file. Save the data as CSV in UTF-8, or as .npz."
        )
    text = re.sub("[\ufeff\u200b\x1a]", "", text).replace("\u2212", "-")
    text = re.sub("[\xa0\u2009\u202f]", " ", unicodedata.normalize("NFC", text))
    return re.sub("\r\n?", "\n", text)


def _split(lines: list[str], delimiter: str) -> pd.DataFrame:
    """Every row that is not blank or a comment, padded with empty cells."""
    width = 1 + max(line.count(delimiter) for line in lines)
    if width * len(lines) > MOST_CELLS:
        raise ValueError(f"one line has {width:,} cells, far more than the others.")
    rows = pd.read_csv(
        io.StringIO("\n".join(["", *lines])),  # so that the lines count from 1
        sep=delimiter,
        names=range(width),
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    rows.index += np.cumsum(["".join(row).count("\n") for row in rows.to_numpy()])
    rows = rows.map(str.strip)
    lengths = _lengths(rows)
    comments = rows[0].str.startswith("#") & (lengths == 1)
    return rows[(lengths > 0) & ~comments]


def _lengths(rows: pd.DataFrame) -> pd.Series:
    """How many cells each row has, up to its last that is filled."""
    filled = rows.to_numpy() != ""
    return pd.Series((filled * (rows.columns.to_numpy() + 1)).max(axis=1), rows.index)


def _evenness(lines: list[str], delimiter: str) -> tuple[bool, int]:
    """Whether the delimiter splits the first rows into equal numbers of cells."""
    reader = csv.reader(lines[:_HEAD], delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [[cell.strip() for cell in row] for row in reader if any(row)]
    except csv.Error:
        return False, 0
    widths = Counter(len(row) for row in rows if row[1:] and has_number(row))
    votes = max(widths.values(), default=0)
    # Commas would also split "1,5;2,5" evenly, but leave the semicolon in a cell.
    return votes > len(rows) / 2, votes if delimiter in ", " else 2 * votes


def _find_start(rows: pd.DataFrame) -> tuple[int | None, int]:
    """The lines of the header, if there is one, and of the first example."""
    filled = (rows != "").sum(axis=1)
    usual = max(counts := Counter(filled), key=counts.__getitem__, default=0)
    header, headed = None, False
    for line, cells in zip(rows.index, rows.to_numpy(), strict=True):
        below = rows.loc[line + 1 :].to_numpy()
        # A title may hold a number too, but it is short and starts with a word.
        wordy = cells[0] and not has_number(cells[:1])
        numeric = has_number(cells) and (headed or filled[line] >= usual or not wordy)
        if numeric and not _names_columns(cells, below):
            return header, line
        if headed and any(map(is_missing, cells[:usual])) and any(_recur(cells, below)):
            return header, line  # an example that lacks all its numbers
        if filled[line] >= max(usual - 1, 2):
            header = line
        if numeric:
            return header, rows.index[-len(below)]
        headed |= filled[line] >= max(usual, 3)
    raise ValueError("it holds no examples: no row has numbers in columns.")


def _names_columns(cells: np.ndarray, below: np.ndarray) -> bool:
    """Whether a row with numbers in it is a header, such as `0,1,2,label`."""
    numbers = [cell for cell in cells if has_number([cell])]
    counting = [[str(i + start) for i in range(len(numbers))] for start in (0, 1)]
    new = {cell.casefold() for cell in cells[~_recur(cells, below)]}
    named = not new.isdisjoint(LABEL_NAMES) or (
        len(numbers) > 3 and numbers in counting
    )
    return named and len(below) > 0


def _recur(cells: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Which cells are filled, and come again further down their column."""
    return (cells != "") & (cells == below).any(axis=0)
