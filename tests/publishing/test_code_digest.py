"""What counts as a change to the code behind a long run."""

import os
import subprocess
import sys

import pytest
import torch

from riskbook_lib.publishing import _code_digest
from riskbook_lib.publishing._code_digest import code_digest

CHAPTER = """
import dataclasses, functools, threading
import numpy as np, torch
from scipy import stats

RATE, NAMES, lock = 0.1, {"a", "b", "c", "d"}, threading.Lock()
grid, weights = np.arange(3.0), torch.ones(2, dtype=torch.bfloat16)
table, rng, law = {"depth": 2}, np.random.default_rng(5), stats.norm(0, 7)
layer = torch.nn.Dropout(0.25)
colour = "red"

@dataclasses.dataclass
class Net:
    "A network."
    width: int = 16

    @property
    def size(self):
        return self.width * 11

    @staticmethod
    def start():
        return 12

@functools.cache
def cached():
    return 13

@torch.no_grad()
def step(w, power=14, *, shift=15):
    "Take a step."
    return np.clip(w, a_min=RATE)  # a comment

def times(factor):
    return lambda w: factor * w

def recurse(n):
    return n and recurse(n - 1)

scaled, bound = times(17), functools.partial(recurse, 18)

def plot():
    return colour

def run(seed):
    import helper
    with lock:
        used = [Net(), cached(), scaled, bound, NAMES, table, rng, law, layer]
        return [step(w) for w in (grid, weights)], used, helper.value()
"""


@pytest.fixture(autouse=True)
def helper(tmp_path, monkeypatch):
    """A module of the user's, which `run` imports."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "helper.py").write_text("def value(): return 1")
    yield tmp_path / "helper.py"
    sys.modules.pop("helper", None)


def digest(source=CHAPTER):
    exec(source, names := {"__name__": "__main__"})
    return code_digest(names["run"])


@pytest.mark.parametrize(
    "edit",
    [
        "0.1>0.2",
        '"d">"e"',
        "3.0>4.0",
        "ones>zeros",
        "bfloat16>float16",
        '"depth": 2>"depth": 3',
        "rng(5)>rng(6)",
        "0, 7>0, 8",
        "stats.norm>stats.cauchy",
        "0.25>0.5",
        "np.clip>np.ma.clip",
        "a_min>a_max",
        "factor * w>factor + w",
        "no_grad>enable_grad",
        "int = 16>int = 99",
        *(f"{number}>99" for number in (11, 12, 13, 14, 15, 17, 18)),
    ],
)
def test_whatever_the_run_reaches_counts(edit):
    old, new = edit.split(">")
    assert digest(CHAPTER.replace(old, new)) != digest()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("red", "blue"),
        ("return colour", "return 0"),
        ("a comment", "another\n\n"),
        ("Take a step.", "Step."),
        ('"A network."', ""),
        ("\nRATE", "\n\n\nprint\nRATE"),
    ],
)
def test_prose_plotting_and_layout_do_not_count(old, new):
    assert old in CHAPTER
    assert digest(CHAPTER.replace(old, new)) == digest()


def test_a_module_of_the_users_counts(helper):
    before = digest()
    helper.write_text("def value(): return 2")
    del sys.modules["helper"]
    assert digest() != before


def test_the_librarys_code_counts_but_not_its_words_or_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(_code_digest, "LIBRARY", tmp_path)

    def after(name, source):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
        return _code_digest._library_digest.__wrapped__()

    first = after("sampling/a.py", '"Old."\nx = 1')
    assert after("sampling/a.py", '"New."\n\nx = 1  # one') == first
    assert after("commands/a.py", "x = 1") == first
    assert after("sampling/a.py", '"Old."\nx = 2') != first
    before = code_digest()
    monkeypatch.setattr(_code_digest, "_library_digest", lambda: first)
    assert code_digest() != before


def test_another_process_gets_the_same_digest(helper):
    script = (
        f"{CHAPTER}\nfrom {code_digest.__module__} import *; print(code_digest(run))"
    )
    variables = os.environ | {"PYTHONHASHSEED": "1"}
    command = [sys.executable, "-c", f"exec({script!r})"]
    said = subprocess.check_output(command, cwd=helper.parent, env=variables, text=True)
    assert said.strip() == digest()


def test_a_tensor_without_values_counts_by_its_shape():
    small, large = (torch.empty(size, device="meta") for size in (2, 3))
    assert code_digest(small) == code_digest(small.clone()) != code_digest(large)
