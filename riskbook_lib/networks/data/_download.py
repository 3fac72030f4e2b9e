"""Fetch a data set's file into the cache."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from riskbook_lib.networks.data._files import cache_folder, check_size
from riskbook_lib.sampling.run.status_line import shows_bar

_PATIENCE = 60  # seconds for which a server may say nothing
_RETRIES = 3  # for each mirror


def download(target: Path, mirrors: Sequence[str], md5: str, limit: int) -> None:
    """Fetch `target`, if it is absent, from the first mirror that serves it whole."""
    if target.is_file():
        return
    import pooch

    pooch.get_logger().disabled = not shows_bar()  # a build fails on any such output
    as_stored = {"Accept-Encoding": "identity"}  # the checksum is the packed file's
    fetch = pooch.HTTPDownloader(shows_bar(), timeout=_PATIENCE, headers=as_stored)

    def fetch_within_limit(url: str, draft: str, _: object) -> None:
        with _LimitedFile(draft, limit) as file:
            fetch(url, file, None)

    registry, causes = {target.name: f"md5:{md5}"}, ""
    for mirror in mirrors:
        files = pooch.Pooch(target.parent, mirror, registry, retry_if_failed=_RETRIES)
        try:
            files.fetch(target.name, downloader=fetch_within_limit)
            return
        except (OSError, ValueError) as error:
            causes += f"\n  {mirror}{target.name}: {error}"
    raise OSError(
        f"Could not download {target.name}. Try again, or fetch it by hand and save it "
        f"as {target}, or as {target.relative_to(cache_folder())} in a folder that "
        f"RISKBOOK_DATA names. The cause:{causes}"
    )


class _LimitedFile(io.FileIO):
    def __init__(self, path: str, limit: int) -> None:
        super().__init__(path, "w")
        self._limit = limit

    def write(self, block: Any) -> int:
        check_size(self.tell() + len(block), self._limit)
        return super().write(block)
