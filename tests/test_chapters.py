"""The conventions that every chapter's source keeps."""

import ast
import builtins
import re
import symtable

import nbformat
import papermill
import pytest

from riskbook_lib.commands.book import PROFILES, chapters
from riskbook_lib.publishing import stored_provenance
from riskbook_lib.publishing._book import ROOT, BookError

TAGS = {"parameters", "ranges", "hide-input", "remove-input", "solution"}

each_chapter = pytest.mark.parametrize(
    "chapter", chapters(ROOT).values(), ids=lambda chapter: chapter.name
)


def source(chapter, cell_type):
    cells = chapter.notebook({}).cells
    return "\n".join(cell.source for cell in cells if cell.cell_type == cell_type)


def test_contents_list_every_chapter_in_order():
    listed = re.findall(r"file: notebooks/(\S+)", (ROOT / "_toc.yml").read_text())
    assert listed == [chapter.path.stem for chapter in chapters(ROOT).values()]


@each_chapter
def test_plain_papermill_sees_every_parameter(chapter, tmp_path):
    nbformat.write(chapter.notebook({}), tmp_path / "chapter.ipynb")
    seen = papermill.inspect_notebook(tmp_path / "chapter.ipynb")
    assert list(seen) == list(chapter.defaults)
    for profile in PROFILES:
        assert set(chapter.overrides(profile)) <= set(seen)


@each_chapter
def test_every_number_has_a_range_that_is_checked_first(chapter):
    cells = [cell for cell in chapter.notebook({}).cells if cell.cell_type == "code"]
    assert cells[1].source == chapter.source_of("ranges")
    remade = [("remake", "all")] if "remake" in chapter.defaults else []
    for name, default in chapter.defaults.items():
        if type(default) in (int, float):
            with pytest.raises(BookError, match=rf"\b{name} is -1\b"):
                chapter.overrides("quick", [*remade, (name, "-1")])


@pytest.mark.parametrize(
    ("name", "parameter", "last", "beyond"),
    [
        ("growth-exponent", "draws", 1001, 1000),
        ("hebbian", "seed", 0, -1),
        ("mnist-entropy", "n_scored", 4750, 4751),
        ("cifar-entropy", "n_digits", 4744, 4745),
    ],
)
def test_range_ends_where_the_chapter_stops_working(name, parameter, last, beyond):
    chapter = chapters(ROOT)[name]
    assert chapter.overrides("quick", [(parameter, str(last))]) == {parameter: last}
    with pytest.raises(BookError, match=f"{parameter} is {beyond}"):
        chapter.overrides("quick", [(parameter, str(beyond))])


@each_chapter
def test_sampling_chapter_takes_seed_and_device(chapter):
    code = source(chapter, "code").replace(chapter.source_of("ranges"), "")
    if re.search(r"import torch|\b(risk_entropy|\w*Landscape)\(", code):
        assert {"seed", "device"} <= set(chapter.defaults)
    if "default_rng" in code:
        assert "seed" in chapter.defaults
    for name in chapter.defaults:
        assert len(re.findall(rf"\b{name}\b", code)) > 1, f"{name} is never used"


@each_chapter
def test_jupyterlab_folds_the_code_that_the_site_hides(chapter):
    for cell in chapter.notebook({}).cells:
        hidden = {"hide-input", "remove-input"} & set(cell.metadata.get("tags", []))
        folded = cell.metadata.get("jupyter", {}).get("source_hidden", False)
        assert folded == bool(hidden), cell.source


@each_chapter
def test_chapter_has_solutions_and_reads_without_myst(chapter):
    cells = chapter.notebook({}).cells
    tags = {tag for cell in cells for tag in cell.metadata.get("tags", [])}
    assert "solution" in tags
    assert tags <= TAGS
    assert not re.findall(r"\{\w+\}`|(?:```|:::)\{", source(chapter, "markdown"))


def calls(tree, name):
    found = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call for call in found if ast.unparse(call.func).split(".")[-1] == name]


@each_chapter
def test_no_estimate_is_trusted_by_a_literal(chapter):
    tree = ast.parse(source(chapter, "code"))
    # A margin reads only an estimate's error.
    unread = [call.args[0] for call in calls(tree, "margin_of_error")]
    for call in calls(tree, "Estimate"):
        flags = call.args[2:3] + [k.value for k in call.keywords if k.arg == "trusted"]
        if call not in unread:
            assert "True" not in map(ast.unparse, flags), ast.unparse(call)


def code_cells(chapter, *, tagged=None):
    """The sources of the cells with this tag, or else of those that the site shows."""
    for cell in chapter.notebook({}).cells:
        tags = set(cell.metadata.get("tags", []))
        shown = not tags & {"hide-input", "remove-input"}
        if cell.cell_type == "code" and (tagged in tags if tagged else shown):
            yield cell.source


def global_names(code):
    """The global names that this code reads, and those that it binds."""
    top = symtable.symtable(code, "cell", "exec")
    bound = {s.get_name() for s in top.get_symbols() if s.is_local()}
    read, tables = set(), [top]
    for table in tables:
        tables += table.get_children()
        symbols = [s for s in table.get_symbols() if table is top or s.is_global()]
        read |= {s.get_name() for s in symbols if s.is_referenced()}
    return read, bound


@each_chapter
def test_code_in_sight_needs_nothing_that_is_hidden(chapter):
    read, bound = global_names("\n".join(code_cells(chapter)))
    assert read - bound - set(dir(builtins)) == set()
    assert "getsource" not in source(chapter, "code")


@each_chapter
def test_folded_cells_feed_nothing_in_sight(chapter):
    """Nor may a name in sight take its value from a folded cell that reuses it."""
    from_a_fold = set()
    for cell in chapter.notebook({}).cells:
        if cell.cell_type == "code":
            read, bound = global_names(cell.source)
            if "hide-input" in cell.metadata.get("tags", []):
                from_a_fold |= bound - {"check_parameters"}
            elif "remove-input" not in cell.metadata.get("tags", []):
                from_a_fold -= bound
                assert read & from_a_fold == set(), cell.source


@each_chapter
def test_removed_cells_only_report(chapter):
    for code in code_cells(chapter, tagged="remove-input"):
        for statement in ast.parse(code).body:
            assert re.match(r"(say|table|claim)\(", ast.unparse(statement)), code


@each_chapter
def test_folded_cells_run_no_experiment(chapter):
    experiments = (
        r"\b(rb\.(?!Estimate)\w+|rng\.\w+|runs\.(curve|arrays)|torch\.rand\w*)\("
    )
    for code in code_cells(chapter, tagged="hide-input"):
        assert not re.search(experiments, code), code


@each_chapter
def test_one_figure_opens_the_chapter(chapter):
    tree = ast.parse(source(chapter, "code"))
    figures = calls(tree, "show") + calls(tree, "explore")
    assert sum(k.arg == "opening" for call in figures for k in call.keywords) == 1


@each_chapter
def test_links_and_ledger_rows_name_their_place(chapter):
    assert re.findall(r"\]\(([\w-]+\.ipynb)\)", chapter.path.read_text("utf-8")) == []
    for call in calls(ast.parse(source(chapter, "code")), "claim"):
        assert "at" in [keyword.arg for keyword in call.keywords], ast.unparse(call)


def test_every_stored_result_names_a_clean_commit():
    commits = {
        run: made.versions.get("commit", "")
        for run, made in stored_provenance().items()
    }
    assert commits
    assert not {r: c for r, c in commits.items() if not re.fullmatch("[0-9a-f]+", c)}
