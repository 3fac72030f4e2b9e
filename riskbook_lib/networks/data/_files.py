"""Find a data set's files, and read them within bounds."""

import math
import os
import tarfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from riskbook_lib._files import DAMAGE, UnusableFile

ROOM_FOR_HEADERS = 1000  # bytes


def users_folder(data_set: str, layouts: str) -> Path | None:
    """The folder in RISKBOOK_DATA, if that is set."""
    if not (given := os.environ.get("RISKBOOK_DATA")):
        return None
    if not (root := Path(given).expanduser()).is_dir():
        raise FileNotFoundError(
            f"RISKBOOK_DATA is {root}, which is not a folder. Point it at the folder "
            f"that holds {layouts}, or unset it to download {data_set}."
        )
    return root


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "riskbook"


@contextmanager
def blaming(file: Path, contents: str) -> Iterator[None]:
    """Report a failure to read as the fault of `file`."""
    try:
        yield
    except (*DAMAGE, tarfile.TarError) as error:
        remedy = "Replace it with the original file."
        if cache_folder() in file.parents:
            remedy = "Delete it, and it will be downloaded again."
        problem = f"does not hold {contents}: {error}"
        raise UnusableFile(file, problem, remedy) from error


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it is too large, with over {limit:,} bytes")


def read_at_most(stream: Any, limit: int) -> bytes:
    content = stream.read(limit + 1)
    check_size(len(content), limit)
    return content


def read_npz(file: Path, name: str, shapes: Collection[tuple[int, ...]]) -> np.ndarray:
    """An array of integers that has one of these shapes, as bytes."""
    with file.open("rb") as stream, NpzFile(stream, allow_pickle=False) as archive:
        if archive.zip is None or name not in archive:
            raise ValueError("it needs arrays named x_train, y_train, x_test, y_test")
        as_int64 = 8 * max(map(math.prod, shapes)) + ROOM_FOR_HEADERS
        check_size(archive.zip.getinfo(f"{name}.npy").file_size, as_int64)
        values = archive[name]
    if values.shape not in shapes:
        raise ValueError(
            f"the shape is {values.shape}, not {' or '.join(map(str, shapes))}"
        )
    if values.dtype.kind not in "iu":
        raise ValueError(f"the type is {values.dtype}, not integers from 0 to 255")
    if values.min() < 0 or values.max() > 255:
        raise ValueError("the values are damaged, as some lie outside 0 to 255")
    return values.astype(np.uint8, order="C", copy=False)


def check_values(values: np.ndarray, crc32: int) -> None:
    if zlib.crc32(np.ascontiguousarray(values).data) != crc32:
        raise ValueError("the values are damaged, reordered or another data set's")
