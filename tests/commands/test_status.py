"""The status page."""

import json
import platform
import shutil

import torch

from riskbook_lib.commands.book import find_chapter
from riskbook_lib.commands.build.run import ChapterRun
from riskbook_lib.commands.build.status import status

VERSION_1 = '{"format": 1, "date": "2001-02-03", "machine": {"Processor": "Abacus"}}'


def test_page_gives_the_runs_time_and_versions(tiny):
    seconds = json.loads((tiny / "out/chapters/tiny/run.json").read_text())["seconds"]
    page = (tiny / "out/html/book/status.html").read_text("utf-8")
    torch_version = torch.__version__.partition("+")[0]
    for part in (f">{seconds:.0f} s<", platform.python_version(), torch_version):
        assert part in page


def test_each_run_keeps_the_machine_that_made_it(tiny, tmp_path):
    runs = [
        ChapterRun(find_chapter(tiny, "tiny"), {}, tmp_path / name) for name in "abcde"
    ]
    for run in runs:
        shutil.copytree(tiny / "out/chapters/tiny", run.folder)
    (tmp_path / "b/machine.json").write_text(VERSION_1)
    (tmp_path / "d/machine.json").unlink()
    (tmp_path / "e/machine.json").write_text(VERSION_1[:20])
    text = status(runs, "quick")
    rows = [line for line in text.splitlines() if "A tiny chapter" in line]
    set_ups = [row.split("|")[-2].strip() for row in rows]
    assert set_ups == ["1", "2", "1", "not recorded", "not recorded"]
    assert "2001-02-03" in rows[1]
    assert "Abacus" in text.partition("## Set-up 2")[2]
