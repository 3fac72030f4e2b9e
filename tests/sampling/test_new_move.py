"""The contributors' page: its example of a move works, and its files exist."""

import inspect
import math
import re
from pathlib import Path

import numpy as np
import pytest
from estimates import assert_matches
from long_runs import interrupted

import riskbook_lib as rb
from riskbook_lib.sampling.moves import sweep

PAGE = (Path(__file__).parents[2] / "book/manual/contributing.md").read_text("utf-8")
DIFF = re.search(r"(?s)```diff\n(.*?)```", PAGE)[1]
BETA = 2.0
EXACT = -0.5 * math.log1p(BETA) - BETA / (1 + BETA) / 2


def add_the_move(monkeypatch, diff=DIFF):
    lines, source = diff.splitlines(keepends=True), inspect.getsource(sweep)
    before = "".join(line[1:] for line in lines if line[0] == " ")
    assert source.count(before) == 1
    edited = {"__name__": sweep.__name__}
    exec(source.replace(before, "".join(line[1:] for line in lines)), edited)
    monkeypatch.setattr(sweep, "barrier_moves", edited["barrier_moves"])


def run(**options):
    lopsided = rb.Landscape(lambda w: (w[:, 0] - 1).square() / 2, 10)
    return rb.risk_entropy(lopsided, BETA, effort=0.1, **options)


def test_the_move_is_made_and_recorded_and_the_answer_is_right(monkeypatch, tmp_path):
    add_the_move(monkeypatch)
    assert len(DIFF.splitlines()) < 30
    (curve := run()).save(tmp_path / "curve.npz")
    assert_matches(curve.log_partition(BETA), EXACT, 0.03)
    with np.load(tmp_path / "curve.npz") as file:
        shares = file["accepted/mirror"][file["beta"] > 0]
    assert ((shares > 0.1) & (shares < 1)).all()


def test_the_answer_is_wrong_if_the_move_is(monkeypatch):
    add_the_move(monkeypatch, DIFF.replace("tuning.beta *", "0 *"))
    found = run().log_partition(BETA)
    assert abs(found.value - EXACT) > 4 * found.stderr


@pytest.mark.parametrize("added", [True, False])
def test_a_checkpoint_outlasts_a_change_of_moves(added, monkeypatch, tmp_path):
    if not added:
        add_the_move(monkeypatch)
    with interrupted(lambda stages: len(stages) == 2):
        run(checkpoint=tmp_path / "run.npz")
    add_the_move(monkeypatch) if added else monkeypatch.undo()
    curve = run(checkpoint=tmp_path / "run.npz")
    assert_matches(curve.log_partition(BETA), EXACT, 0.03)
    assert ("mirror" in curve._stages[-2].by_move) == added


def test_the_files_to_read_exist_and_are_as_long_as_promised():
    table = PAGE[PAGE.index("| 1 |") : PAGE.index("For networks")]
    folder = Path(rb.__file__).parent / "sampling"
    files = [folder / name for name in re.findall(r"`([\w/]+\.py)`", table)]
    assert 2000 < sum(len(f.read_text("utf-8").splitlines()) for f in files) < 3000
