"""Fetch a data set's file into the cache."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from riskbook_lib.networks.data._files import cache_folder
from riskbook_lib.sampling.run.status_line import shows_bar

_PATIENCE = 60  # seconds for which a server may say nothing


def download(target: Path, urls: Sequence[str], md5: str, limit: int) -> None:
    """Fetch `target`, if it is absent, from the first address that serves it whole."""
    if target.is_file():
        return
    causes = []
    for url in urls:
        try:
            return _retrieve(url, target, md5, limit)
        except (OSError, ValueError) as error:
            causes.append(f"\n  {url}: {error}")
    by_hand = target.relative_to(cache_folder())
    raise OSError(
        f"Could not download {target.name}. Try again, or fetch it by hand and save it "
        f"as {target}, or as {by_hand} in a folder that RISKBOOK_DATA names. "
        f"The cause:{''.join(causes)}"
    )


def _retrieve(url: str, target: Path, md5: str, limit: int) -> None:
    import pooch

    # A build names a status file, and takes anything on stderr for a warning.
    quiet = not shows_bar()
    pooch.get_logger().disabled = quiet
    as_stored = {"Accept-Encoding": "identity"}  # the checksum is the packed file's
    fetch = pooch.HTTPDownloader(not quiet, timeout=_PATIENCE, headers=as_stored)

    def fetch_within_limit(url: str, draft: str, _: object) -> None:
        with _LimitedFile(draft, limit) as file:
            fetch(url, file, None)

    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_folder() / "lock"):
        for abandoned in target.parent.glob("tmp" + 8 * "?"):  # a killed run's draft
            abandoned.unlink()
        pooch.retrieve(
            url, f"md5:{md5}", target.name, target.parent, downloader=fetch_within_limit
        )


class _LimitedFile(io.FileIO):
    def __init__(self, path: str, limit: int) -> None:
        super().__init__(path, "w")
        self._limit = limit

    def write(self, block: Any) -> int:
        if self.tell() + len(block) > self._limit:
            raise ValueError(f"it is too large, with over {self._limit:,} bytes")
        return super().write(block)
