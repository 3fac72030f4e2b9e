"""The stored result's file format, described in book/manual/file-formats.md."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import riskbook_lib as rb
from riskbook_lib._files import Format
from riskbook_lib.publishing._book import book_root
from riskbook_lib.publishing._provenance import Provenance
from riskbook_lib.sampling.estimates import storage

_FORMAT = Format(
    "riskbook-result",
    version=1,
    noun="stored result",
    remedy="Restore it, or delete it and remake it.",
    most_gigabytes=1,
    compressed=True,
)
_RESERVED = ("header", "file", "allow_pickle")  # by the format, and by np.savez


def stored_path(chapter: str, name: str) -> Path:
    return book_root() / "book" / "results" / chapter / f"{name}.npz"


def stored_result(chapter: str, name: str) -> Any:
    """The Curve, or the dict of arrays, that comes with the book."""
    if not (path := stored_path(chapter, name)).is_file():
        raise FileNotFoundError(
            f"There is no stored result {path}. Make it with `riskbook run {chapter} "
            f"--profile full -p remake {name}`, and copy it there."
        )
    return read(path)


def stored_provenance() -> dict[tuple[str, str], Provenance]:
    """The provenance of every result that comes with the book, by (chapter, name)."""
    paths = sorted((book_root() / "book" / "results").glob("*/*.npz"))
    return {(path.parent.name, path.stem): read_provenance(path) for path in paths}


def write(path: Path, value: Any, provenance: Provenance) -> None:
    """Save a Curve or a dict of arrays. A failure leaves any older file whole."""
    header: dict[str, Any] = {"provenance": asdict(provenance)}
    if not isinstance(value, dict):
        header["curve"], value = value.info, storage.pack(value._stages)
    path.parent.mkdir(parents=True, exist_ok=True)
    _FORMAT.write(path, header, value)


def storable(value: Any) -> dict[str, np.ndarray]:
    """What a long run returned, as arrays that need no pickle."""
    if not isinstance(value, dict):
        raise TypeError(
            f"A long run must return a dict of arrays, not {type(value).__name__}."
        )
    arrays = {name: np.asarray(array) for name, array in value.items()}
    for name, array in arrays.items():
        if not (isinstance(name, str) and name.isidentifier()) or name in _RESERVED:
            raise ValueError(f"A stored array cannot be called {name!r}. Rename it.")
        if array.dtype.hasobject:
            raise TypeError(f"{name!r} cannot be stored. Give numbers or text.")
    return arrays


def read(path: Path) -> Any:
    def parse(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
        if "curve" in header:
            return rb.Curve(storage.unpack(arrays), dict(header["curve"]))
        return {name: arrays[name] for name in arrays if name != "header"}

    return _FORMAT.read(path, parse)


def read_provenance(path: Path) -> Provenance:
    return _FORMAT.read(path, lambda header, _: Provenance(**header["provenance"]))
