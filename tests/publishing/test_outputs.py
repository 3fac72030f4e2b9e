"""show, explore, say, table and claim."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot as plt
from PIL import Image

from riskbook_lib.commands.build.ledger import ledger_parts
from riskbook_lib.publishing import claim, explore, say, show, table
from riskbook_lib.publishing._figures import FOLDER_VARIABLE, _widget

WORDS = {"name": "line", "label": "k", "alt": "A line.", "caption": "It tilts."}
ROW = {"says": "It is one.", "found": "It is.", "verdict": "replicated"}


@pytest.fixture(autouse=True)
def outputs(monkeypatch):
    shown = []

    def display(bundle, metadata, raw):
        shown.append(bundle | metadata["riskbook"])

    monkeypatch.setattr("IPython.display.display", display)
    yield shown
    plt.close("all")


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    return tmp_path


def draw(k, height=1.0):
    fig = plt.figure(figsize=(1, 1))
    fig.add_artist(plt.Line2D([0, 1], [0, k * height / 4]))
    return fig


def test_say_drops_the_indent_that_would_make_a_code_block(outputs):
    say("""One.

        Two.""")
    assert outputs[0]["text/markdown"] == "One.\n\nTwo."


def test_bars_do_not_split_a_cell(outputs):
    table(["a|b"], [[r"$p(r|D) \|w\|$"]])
    head, _, row = outputs[0]["text/markdown"].splitlines()
    assert head == r"| a\|b |"
    assert row == r"| $p(r\vert{}D) \Vert{}w\Vert{}$ |"
    with pytest.raises(ValueError, match="2 columns, but this row has 1"):
        table(["a", "b"], [["c"]])


@pytest.mark.parametrize(
    ("check", "miss"),
    [
        ({"value": 1.05, "expected": 1, "tolerance": 0.1}, ""),
        ({"value": 4, "expected": 4, "tolerance": 0}, ""),
        ({"value": [1, 5], "within": (0, np.inf)}, ""),
        ({"value": 1.2, "expected": 1, "tolerance": 0.1}, "1.2 is outside [0.9, 1.1]"),
        ({"value": 0.8, "expected": 1, "tolerance": 0.1}, "0.8 is outside"),
        ({"value": [1, 3], "expected": [1, 2], "tolerance": [2, 0.5]}, "element 1"),
        ({"value": np.nan, "within": (0, 1)}, "nan is outside"),
        ({"value": np.inf, "within": (0, np.inf)}, "inf is outside"),
        ({"value": 1, "expected": 1, "tolerance": np.nan}, "outside [nan"),
        ({"value": 1, "expected": 1, "tolerance": np.inf}, "infinite"),
        ({"value": [1, 1], "within": ([0, -np.inf], np.inf)}, "infinite"),
        ({"value": [], "within": (0, 1)}, "no value"),
    ],
)
def test_claim_records_a_miss_and_does_not_raise(outputs, check, miss):
    claim("paper", "§1", **ROW, **check)
    (row,) = outputs
    assert row["text/plain"] == ""
    assert miss in row["miss"]
    assert bool(miss) == bool(row["miss"])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("blog", {"within": (0, 1)}, "source must be"),
        ("post", {"within": (0, 1), "verdict": "fine"}, "verdict must be"),
        ("post", {"within": (0, 1), "verdict": "passed"}, "verdict must be"),
        ("book", {"within": (0, 1)}, "verdict must be"),
        ("post", {"within": (0, 1), "value": None}, "needs a check"),
        ("post", {"expected": 1}, "Give either"),
        ("post", {"within": (0, 1), "tolerance": 1}, "Give either"),
    ],
)
def test_malformed_claim_is_refused(source, options, message):
    with pytest.raises(ValueError, match=message):
        claim(source, "§1", **(ROW | {"value": 1} | options))


def test_claim_keeps_each_value_with_its_range_exactly(outputs):
    claim("paper", "§1", **ROW, value=[1 / 3, 2], within=([0, 1e-300], np.inf))
    kept = np.array(outputs[0]["check"], float).tolist()
    assert kept == [[1 / 3, 0, np.inf], [2, 1e-300, np.inf]]


def test_ledger_marks_stored_rows_and_counts_only_tests_of_the_sources(outputs):
    words, check = {"says": "", "found": ""}, {"value": 1, "within": (0, 2)}
    claim("paper", "Live", verdict="answered", **words, **check)
    claim("post", "Long", verdict="inconclusive", stored=True, **words, **check)
    claim("paper", "Untried", verdict="not yet run", **words)
    for verdict in "passed", "inconclusive":
        claim("book", "Ours", verdict=verdict, stored=True, **words, **check)
    chapter = SimpleNamespace(title="One", ipynb="one.ipynb")
    parts = ledger_parts(
        [SimpleNamespace(chapter=chapter, marks=lambda _: outputs)], {}
    )
    assert parts["ledger tally"] == (
        "This build checked 2 entries: 0 replicated, 0 corrected, 0 not replicated, "
        "1 answered, 1 inconclusive. Stored runs lie behind 1 of them."
    )
    assert "stored run" in parts["ledger post"]
    assert "stored run" not in parts["ledger paper"]
    assert "Untried" in parts["ledger paper"]
    assert [name for name, part in parts.items() if "Ours" in part] == ["ledger book"]


def test_show_writes_both_files_once_and_closes_the_figure(folder):
    show(draw(1), "line", alt="A line.", caption="It tilts.")
    assert plt.get_fignums() == []
    assert (folder / "line.pdf").read_bytes().startswith(b"%PDF")
    assert (folder / "line.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="Two figures are named 'line'"):
        show(draw(2), "line", alt="A line.", caption="It tilts.")


def test_explore_writes_a_frame_for_each_value(folder, outputs):
    explore(draw, [0.12345, 2, 12345.6], **WORDS, start=-1, gif=True)
    assert outputs[0]["readouts"] == ["k = 0.123", "k = 2", "k = 12,346"]
    assert outputs[0]["start"] == 2
    assert len({path.read_bytes() for path in folder.glob("line/*.webp")}) == 3
    with Image.open(folder / "line.gif") as gif:
        assert gif.n_frames == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": [1]}, "at least two"),
        ({"start": 1.5}, "position in values"),
        ({"start": 2}, "position in values"),
        ({"name": "../up"}, "cannot name a file"),
        ({"alt": " "}, "alt text"),
        ({"draw": lambda k: plt.figure(figsize=(k, 1))}, "same figure size"),
    ],
)
def test_explore_refuses_bad_arguments(folder, options, message):
    with pytest.raises(ValueError, match=message):
        explore(**({"draw": draw, "values": [1, 2]} | WORDS | options))


def test_live_sliders_redraw_the_picture():
    controls = {"height": (0.5, 2.0, 0.5, 1.0)}
    box = _widget(draw, ["k = 0", "k = 1"], 0, controls)
    picture, row, height = box.children
    _, slider, readout = row.children
    seen = {bytes(picture.value)}
    for control, value in ((slider, 1), (height, 2.0)):
        control.value = value
        seen.add(bytes(picture.value))
    assert len(seen) == 3
    assert readout.value == "k = 1"
