"""The replication ledger's tables, from the claims that the chapters' runs made."""

import re
from collections import Counter
from itertools import chain, groupby
from typing import Any

from riskbook_lib.commands.build.links import from_another_page
from riskbook_lib.commands.build.run import ChapterRun
from riskbook_lib.publishing._claims import OWN_SOURCE, SOURCES, TESTED
from riskbook_lib.publishing._text import markdown_table

_COLUMNS = ["Place", "Statement", "We get", "Verdict", "Evidence"]
_STORED = ' <span class="rb-stored">stored run</span>'
_FIGURE = r"\b(Fig\.|[Ff]igure|Animation|[Tt]able\b)"
_NONE = "No chapter here checks it."
ELSEWHERE = "Elsewhere"

Row = dict[str, Any]
Outline = dict[str, dict[str, list[str]]]  # as in book/outline.yml


def ledger_parts(runs: list[ChapterRun], outline: Outline) -> dict[str, str]:
    """Markdown for each of the ledger's placeholders."""
    rows = [_row(run, claim, outline) for run in runs for claim in run.marks("claim")]
    rows.sort(key=lambda row: row["order"])
    by_source = {s: [row for row in rows if row["source"] == s] for s in SOURCES}
    _name_rows(rows)
    parts = {"ledger tally": _tally(by_source), "ledger figures": _index(by_source)}
    for source, its_rows in by_source.items():
        sections = [
            f"### {section}\n\n{_table(list(group), 'rb-ledger')}"
            for section, group in groupby(its_rows, lambda row: row["section"])
        ]
        parts[f"ledger {source}"] = "\n\n".join(sections) or _NONE
    own = [row for row in rows if row["source"] == OWN_SOURCE]
    parts[f"ledger {OWN_SOURCE}"] = _table(own, "rb-ledger rb-own") if own else _NONE
    return parts


def locate(outline: Outline, source: str, place: str) -> tuple[tuple[int, str], str]:
    """A key to sort by, and the section. Of several places, the first named counts."""
    sections = outline.get(source, {})
    patterns = [(name, pattern) for name in sections for pattern in sections[name]]
    matches = [
        (found.start(), (rank, found[0].lower()), section)
        for rank, (section, pattern) in enumerate(patterns)
        if (found := re.search(pattern, place, re.IGNORECASE))
    ]
    return min(matches)[1:] if matches else ((len(patterns), ""), ELSEWHERE)


def _row(run: ChapterRun, claim: Row, outline: Outline) -> Row:
    chapter = run.chapter
    words = {
        key: _with_full_stop(from_another_page(claim[key], chapter.ipynb))
        for key in ("says", "found")
    }
    anchor = f"#{claim['at']}" if claim["at"] else ""
    link = f"[{chapter.title}](../notebooks/{chapter.ipynb}{anchor})"
    order, section = locate(outline, claim["source"], claim["place"])
    return claim | words | {"link": link, "order": order, "section": section}


def _with_full_stop(text: str) -> str:
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."


def _name_rows(rows: list[Row]) -> None:
    """Give each an anchor, such as "paper-fig-3-a"."""
    seen: Counter[str] = Counter()
    for row in rows:
        name = "-".join(
            re.findall("[a-z0-9]+", f"{row['source']} {row['place']}".lower())
        )
        seen[name] += 1
        row["id"] = name if seen[name] == 1 else f"{name}--{seen[name]}"


def _tally(by_source: dict[str, list[Row]]) -> str:
    tested = [row for row in chain(*by_source.values()) if row["verdict"] in TESTED]
    counts = Counter(row["verdict"] for row in tested)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in TESTED)
    stored = sum(row["stored"] for row in tested)
    return (
        f"This build checked {len(tested)} entries: {tally}. "
        f"Stored runs lie behind {stored} of them."
    )


def _index(by_source: dict[str, list[Row]]) -> str:
    lines = [
        [
            f"{source.title()}: [{row['place']}](#{row['id']})",
            _verdict(row),
            row["link"],
        ]
        for source, rows in by_source.items()
        for row in rows
        if re.search(_FIGURE, row["place"])
    ]
    table = markdown_table(["Entry", "Verdict", "Evidence"], lines)
    return f'<div class="rb-index">\n\n{table}\n\n</div>' if lines else _NONE


def _table(rows: list[Row], classes: str) -> str:
    lines = [
        [
            f'<a id="{row["id"]}"></a>{row["place"]}',
            row["says"],
            row["found"],
            _verdict(row) + (_STORED if row["stored"] else ""),
            row["link"],
        ]
        for row in rows
    ]
    return f'<div class="{classes}">\n\n{markdown_table(_COLUMNS, lines)}\n\n</div>'


def _verdict(row: Row) -> str:
    verdict = row["verdict"]
    return f'<span class="rb-verdict {verdict.replace(" ", "-")}">{verdict}</span>'
