"""Files that are written whole, and versioned .npz files that are read with caution."""

import glob
import json
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

Contents = TypeVar("Contents")

_LIMIT_VARIABLE = "RISKBOOK_MAX_RESULT_GB"
_OPENED_BY = {
    "riskbook-curve": ("saved curve", "Open it with riskbook_lib.load."),
    "riskbook-checkpoint": (
        "checkpoint",
        "Repeat the call that made it, with checkpoint= naming it, to get its result.",
    ),
    "riskbook-result": (
        "stored result",
        "Open it with riskbook_lib.publishing.stored_result.",
    ),
}
DAMAGE = (
    ArithmeticError,
    AttributeError,  # a member that is not an array is read as bytes
    EOFError,
    LookupError,
    MemoryError,  # an array that claims a shape far beyond its bytes
    OSError,
    RuntimeError,  # zipfile's word for a damaged method, version or flag
    SyntaxError,
    tokenize.TokenError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


class UnusableFile(ValueError):
    """A saved file that is damaged, too large, of a later version or another run's."""

    def __init__(self, path: str | PathLike[str], problem: str, remedy: str) -> None:
        super().__init__(path, problem, remedy)
        self.path, self.problem, self.remedy = Path(path), problem, remedy

    def __str__(self) -> str:
        return f"{self.path} {self.problem}. {self.remedy}"


@dataclass(frozen=True)
class Format:
    """An .npz file whose array `header` holds JSON."""

    name: str
    version: int
    noun: str  # what error messages call such a file
    remedy: str  # for a damaged one
    most_gigabytes: float  # both on disk and unpacked
    compressed: bool

    def write(
        self, path: Path, header: dict[str, Any], arrays: Mapping[str, Any]
    ) -> None:
        own = {"format": self.name, "version": self.version, "arrays": list(arrays)}
        text = json.dumps(own | header)
        save: Any = np.savez_compressed if self.compressed else np.savez
        with atomic_write(path) as file:
            save(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())

    def read(
        self,
        path: str | PathLike[str],
        parse: Callable[[dict[str, Any], Mapping[str, np.ndarray]], Contents],
    ) -> Contents:
        """What `parse` makes of the header and arrays. If it fails, that is damage."""
        with Path(path).open("rb") as file:
            self._check_size(path, os.fstat(file.fileno()).st_size)
            with self._reporting_damage(path):
                archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            with archive:
                assert archive.zip is not None
                # zipfile never unpacks more than these sizes, even if they are false.
                self._check_size(path, sum(m.file_size for m in archive.zip.infolist()))
                with self._reporting_damage(path):
                    header = _checked_header(archive)
                    other = _OPENED_BY[header["format"]]
                    if (
                        header["format"] == self.name
                        and header["version"] <= self.version
                    ):
                        return parse(header, archive)
        if header["format"] != self.name:
            raise UnusableFile(path, f"is a {other[0]}, not a {self.noun}", other[1])
        raise UnusableFile(
            path,
            f"has format version {header['version']}, and this release reads up to "
            f"{self.version}",
            "Upgrade riskbook.",
        )

    def _check_size(self, path: str | PathLike[str], size: int) -> None:
        setting = os.environ.get(_LIMIT_VARIABLE) or self.most_gigabytes
        try:
            limit = float(setting)
        except ValueError:
            raise ValueError(
                f"{_LIMIT_VARIABLE} must be a number of gigabytes, not {setting!r}."
            ) from None
        if not size <= limit * 1e9:
            raise UnusableFile(
                path,
                f"holds {size / 1e9:.3g} GB, and the limit for a {self.noun} is "
                f"{limit:g} GB",
                "If you trust the file and have the memory, set the environment "
                f"variable {_LIMIT_VARIABLE} to a higher limit.",
            )

    @contextmanager
    def _reporting_damage(self, path: str | PathLike[str]) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            problem = f"is damaged or is not a {self.noun} ({error})"
            raise UnusableFile(path, problem, self.remedy) from error


def _checked_header(archive: Any) -> Any:
    # NumPy may stop short of a member's checksum, and the list of members has none.
    if broken := archive.zip.testzip():
        raise ValueError(f"{broken} fails its checksum")
    header = json.loads(archive["header"].tobytes())
    if missing := set(header.get("arrays", ())) - set(archive.files):
        raise ValueError(f"it lacks {min(missing)}")
    return header


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Write a hidden draft beside `path`, then rename it. Failure keeps the old one."""
    draft = path.parent / f".{path.name}.{uuid.uuid4().hex}"
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def remove_drafts(path: Path) -> None:
    """Clear away what killed writers left."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{32 * '[0-9a-f]'}"):
        draft.unlink(missing_ok=True)
