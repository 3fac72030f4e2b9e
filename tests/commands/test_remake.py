"""`riskbook remake`, which makes long runs where there is no Jupyter."""

import os
import sys

import pytest
from tiny_book import run_command, write_chapter

from riskbook_lib.commands.cli import main
from riskbook_lib.publishing import _results

NO_JUPYTER = """import sys
absent = "IPython ipykernel ipywidgets jupytext nbformat papermill yaml"
sys.modules.update(dict.fromkeys(absent.split()))
"""

CHAPTER = """import os
import matplotlib.pyplot as plt
from riskbook_lib.publishing import LongRuns, claim, explore, say, show

runs = LongRuns("tiny", ["first", "second"], remake)
say("Prose")
print("For the page")
words = {"alt": "Nothing.", "caption": "Nothing."}
show(plt.figure(figsize=(1, 1)), "still", **words)
explore(lambda k: plt.figure(figsize=(1, 1)), [1, 2], name="live", label="k", **words)
claim("post", "§1", says="", found="", verdict="replicated", value=1, within=(0, 2))

def count(seed):
    if word == "fragile" and seed == int(os.environ.get("FATAL", 1)):
        raise ValueError("it broke")
    return {"n": n}

runs.arrays("first", count, data="none", cases=[{"seed": 0}, {"seed": 1}])
if word != "both":
    raise ValueError("it went on to the second run")
runs.arrays("second", count, data="none")
raise ValueError("the rest of the chapter ran")
"""


@pytest.fixture(autouse=True)
def book(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RISKBOOK_PROGRESS", "0")
    write_chapter(tmp_path, CHAPTER, remake="")


def test_named_run_is_made_on_workers_with_no_jupyter_and_no_more_is_run(tmp_path):
    done = run_command(tmp_path, "remake tiny first -p n 4 --workers 1", NO_JUPYTER)
    assert (done.returncode, done.stderr) == (0, "")
    [path] = tmp_path.glob("_build/runs/results/tiny/*")
    assert done.stdout.startswith(f"Results:  {path}")
    assert _results.read(path)["n"].tolist() == [4, 4]
    made = _results.read_provenance(path)
    assert made.command == "riskbook run tiny -p n 4 -p remake first"


def test_all_runs_are_made_by_default(tmp_path):
    before = dict(os.environ), sys.modules["__main__"]
    assert main(["remake", "tiny", "-p", "word", "both", "--out", "x"], tmp_path) == 0
    assert sorted(os.listdir("x/results/tiny")) == ["first.npz", "second.npz"]
    assert (dict(os.environ), sys.modules["__main__"]) == before


def test_remake_carries_on_from_a_failed_run_whose_prose_has_changed(
    tmp_path, monkeypatch
):
    # The run fails in the second case, and the remake would fail in the first.
    fragile = ["-p", "word", "fragile"]
    assert main(["run", "tiny", *fragile, "-p", "remake", "first"], tmp_path) == 1
    monkeypatch.setenv("FATAL", "0")
    edited = CHAPTER.replace('say("Prose")', 'say("More")\n\n# %%\nsay("prose")')
    write_chapter(tmp_path, edited.replace("(1, 1)", "(2, 1)"), remake="")
    assert (
        main(["remake", "tiny", "first", *fragile, "-p", "width", "2"], tmp_path) == 0
    )
    made = _results.read(tmp_path / "_build/runs/results/tiny/first.npz")
    assert made["n"].tolist() == [3, 3]


def test_a_parameter_that_the_run_reads_is_not_answered_from_an_earlier_run(tmp_path):
    for n in (4, 5):
        assert main(["remake", "tiny", "first", "-p", "n", str(n)], tmp_path) == 0
        made = _results.read(tmp_path / "_build/runs/results/tiny/first.npz")
        assert made["n"].tolist() == [n, n]


@pytest.mark.parametrize(
    ("line", "messages"),
    [
        ("frist", ["cannot remake 'frist'. Did you mean 'first'?"]),
        ("-p remake first", ["riskbook remake tiny NAME"]),
        ("first -p n 9999", ["n is 9999"]),
        ("first --device abacus", ["'abacus' is not a device"]),
        ("first -p word fragile", ["again to resume", "in count", "it broke"]),
    ],
)
def test_failure_is_explained_and_writes_no_result(tmp_path, capsys, line, messages):
    assert main(["remake", "tiny", *line.split()], tmp_path) == 1
    said = capsys.readouterr().err
    assert [message for message in messages if message not in said] == []
    assert not (tmp_path / "_build/runs/results").exists()
