"""Every row of the real book's ledger, as built, has a check that can fail."""

import numpy as np
import pytest
from tiny_book import OUTLINE

from riskbook_lib.commands.book import chapters
from riskbook_lib.commands.build.ledger import ELSEWHERE, locate
from riskbook_lib.commands.build.run import ChapterRun
from riskbook_lib.publishing import _claims, claim
from riskbook_lib.publishing._book import ROOT


@pytest.fixture
def miss(monkeypatch):
    """What `claim` says of a row when given other values."""
    marks = []
    monkeypatch.setattr(_claims, "emit", lambda _, mark: marks.append(mark))

    def again(row, values, low, high):
        words = {key: row[key] for key in ("source", "place", "says", "found")}
        claim(**words, verdict=row["verdict"], value=values, within=(low, high))
        return marks.pop()["miss"]

    return again


@pytest.mark.parametrize("chapter", chapters(ROOT).values(), ids=lambda c: c.name)
def test_each_value_fails_its_row_when_shifted_past_its_range(site, chapter, miss):
    run = ChapterRun(chapter, {}, site.parent / "chapters" / chapter.name)
    for row in run.marks("claim"):
        if row["verdict"] == "not yet run":
            continue
        values, low, high = np.array(row["check"], float).T
        assert not miss(row, values, low, high), row["place"]
        for i in range(len(values)):
            beyond = np.nextafter([low[i], high[i]], [-np.inf, np.inf])
            assert np.isfinite(beyond).any(), row["place"]
            for value in beyond[np.isfinite(beyond)]:
                shifted = values.copy()
                shifted[i] = value
                assert "is outside" in miss(row, shifted, low, high), row["place"]


@pytest.mark.parametrize("chapter", chapters(ROOT).values(), ids=lambda c: c.name)
def test_each_row_has_its_place_in_the_outline_of_its_source(site, chapter):
    run = ChapterRun(chapter, {}, site.parent / "chapters" / chapter.name)
    rows = [row for row in run.marks("claim") if row["source"] in _claims.SOURCES]
    lost = [
        r["place"]
        for r in rows
        if locate(OUTLINE, r["source"], r["place"])[1] == ELSEWHERE
    ]
    assert lost == [], "reword these, or add them to book/outline.yml"
