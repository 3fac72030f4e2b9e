"""The code in the README and the manual runs, and their commands are accepted.

Each page's Python blocks run in order in one namespace. The library's costly calls are
scaled down, after their arguments have been checked against the real signatures.
"""

import inspect
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from textwrap import dedent
from types import SimpleNamespace

import distributed
import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch

import riskbook_lib as rb
from riskbook_lib import publishing
from riskbook_lib.commands import cli
from riskbook_lib.commands.book import find_chapter
from riskbook_lib.networks import architectures, data, fitting
from riskbook_lib.publishing._book import ROOT, BookError
from riskbook_lib.publishing._text import NO_PAGE_VARIABLE

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("book/manual/*.md"))]
CAPS = {"beta_max": 1, "beta": 1, "effort": 0.03, "steps": 2, "draws": 2}
MOST_EXAMPLES = 20


def blocks(text, language):
    """Each block's code, padded so that an error gives its line on the page."""
    fenced = rf"(?ms)^( *)```{language}\n(.*?)^\1```"
    for block in re.finditer(fenced, text):
        yield "\n" * text.count("\n", 0, block.start(2)) + dedent(block[2])


def capped(function, **caps):
    def call(*arguments, **keywords):
        bound = inspect.signature(function).bind(*arguments, **keywords)
        bound.apply_defaults()
        for name, cap in (CAPS | caps).items():
            if bound.arguments.get(name) is not None:
                bound.arguments[name] = min(bound.arguments[name], cap)
        return function(*bound.args, **bound.kwargs)

    return call


def noise_for(loader, shape):
    """Random images in place of those of `loader`, which may need a download."""

    def load(*sizes, **options):
        inspect.signature(loader).bind(*sizes, **options)
        generator = torch.Generator().manual_seed(0)
        return [
            data.Split(
                torch.randn(n, *shape, generator=generator), torch.arange(n) % 10
            )
            for n in np.minimum(sizes, MOST_EXAMPLES).tolist()
        ]

    return load


def small_cnn():
    convolution = torch.nn.Conv2d(1, 2, 7, stride=7)
    return torch.nn.Sequential(convolution, torch.nn.Flatten(), torch.nn.Linear(32, 10))


class Cluster(nullcontext):
    """Stands in for Slurm, which is not here, and for Dask's slow local cluster."""

    def __init__(self, **options):
        super().__init__(self)

    def adapt(self, minimum_jobs, maximum_jobs):
        pass


@pytest.fixture(autouse=True)
def at_tiny_cost(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RISKBOOK_PROGRESS", "0")
    monkeypatch.setenv(NO_PAGE_VARIABLE, "1")
    for name in rb.__all__:
        if inspect.isfunction(function := getattr(rb, name)):
            # With less effort, Gibbs learning finds no fit.
            caps = {"effort": 0.5} if name == "version_space" else {}
            monkeypatch.setitem(vars(rb), name, capped(function, **caps))
    monkeypatch.setattr(fitting, "fit", capped(fitting.fit))
    monkeypatch.setattr(architectures, "cnn1", small_cnn)
    monkeypatch.setattr(data, "mnist", noise_for(data.mnist, (1, 28, 28)))
    monkeypatch.setattr(data, "cifar10", noise_for(data.cifar10, (3, 32, 32)))
    monkeypatch.setattr(distributed, "LocalCluster", Cluster)
    monkeypatch.setattr(distributed, "Client", lambda cluster: ThreadPoolExecutor(1))
    jobqueue = SimpleNamespace(SLURMCluster=Cluster)
    monkeypatch.setitem(sys.modules, "dask_jobqueue", jobqueue)
    with plt.rc_context():
        yield
    plt.close("all")


def bowl(**settings):
    return rb.Landscape(lambda w: w.square().sum(1), dim=2)


@cache
def bowls_curve():
    return rb.risk_entropy(bowl(), 1)


def presupposed(page):
    """The names that a fragment takes for granted."""
    x = torch.randn(MOST_EXAMPLES, 4, generator=torch.Generator().manual_seed(0))
    names = {"__name__": "__main__", "rb": rb, "landscape": bowl(), "client": None}
    names |= {"curve": bowls_curve(), "model": torch.nn.Linear(4, 2)}
    names |= {"x": x, "y": (x[:, 0] > 0).long()}
    if page == "writing-a-chapter.md":
        names |= {"band": publishing.band, "plus_minus": publishing.plus_minus}
        names |= dict(zip(["fig", "ax"], plt.subplots(figsize=(1, 1)), strict=True))
        names |= {"draw": lambda value: plt.figure(), "values": [1, 2]}
        names |= {"betas": np.array([0, 0.5]), "remake": "all"}
        names |= {"make_landscape": bowl, "train": lambda **case: {"m": case["m"]}}
        names |= dict.fromkeys(["risk", "x", "exact", "stderr"], 0.5)
    return names


def run_code(text, page):
    names = presupposed(page)
    for code in blocks(text, "python"):
        exec(compile(code, page, "exec"), names)


def check_commands(text):
    for script in blocks(text, "bash"):
        for line in script.replace("\\\n", " ").splitlines():
            if command := re.match(r"\s*(?:\w+=\S*\s+)*riskbook\s(.*)", line):
                check_command(shlex.split(command[1], comments=True))


def check_command(words):
    options = cli._parser().parse_args(words)
    for name in getattr(options, "only", []):
        find_chapter(ROOT, name)
    if "chapter" in options:
        chapter = find_chapter(ROOT, options.chapter)
        values = chapter.overrides(getattr(options, "profile", "quick"), options.given)
        asked = [*getattr(options, "names", []), *values.get("remake", "").split(",")]
        stored = {p.stem for p in ROOT.glob(f"book/results/{chapter.name}/*.npz")}
        assert set(asked) <= {"", "all", *stored}


each_page = partial(pytest.mark.parametrize, "page", ids=lambda page: page.name)


@each_page([page for page in PAGES if "```python" in page.read_text("utf-8")])
# Runs this short are not trusted.
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:These draws may be biased")
def test_pages_code_runs(page):
    text = page.read_text("utf-8")
    assert len(list(blocks(text, "python"))) == text.count("```python")
    run_code(text, page.name)


@each_page(PAGES)
def test_pages_commands_are_accepted(page):
    check_commands(page.read_text("utf-8"))


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("curve.log_mas(0.5)", AttributeError),
        ("rb.risk_entropy(landscpe, 10)", NameError),
        ("rb.risk_entropy(landscape, 10, efort=2)", TypeError),
        ("from riskbook_lib.networks.data import mnist; mnist(5, sorce=1)", TypeError),
    ],
)
def test_a_misspelt_name_fails(code, error):
    with pytest.raises(error):
        run_code(f"Try:\n\n```python\n{code}\n```\n", "page.md")


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("run hebian", BookError),
        ("run hebbian -p sed 1", BookError),
        ("build --devise cpu", SystemExit),
        ("remake stability adamm  # a comment", AssertionError),
    ],
)
def test_a_misspelt_command_fails(line, error):
    with pytest.raises(error):
        check_commands(f"```bash\nRISKBOOK_DATA=data riskbook {line}\n```\n")
