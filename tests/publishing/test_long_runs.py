"""Stored results: made, kept, resumed and read back."""

import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tiny_book import write_chapter

import riskbook_lib as rb
from riskbook_lib.commands.build.status import stored_results
from riskbook_lib.commands.environment import variables
from riskbook_lib.publishing import (
    LongRuns,
    _results,
    stored_provenance,
    stored_result,
)
from riskbook_lib.publishing._book import BookError
from riskbook_lib.sampling.run import status_line

FIXTURES = Path(__file__).parent / "results-version-1"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RISKBOOK_ROOT", str(tmp_path))
    monkeypatch.setenv("RISKBOOK_PROGRESS", "0")
    monkeypatch.delenv("RISKBOOK_WORKERS", raising=False)
    monkeypatch.delenv("RISKBOOK_SCHEDULER", raising=False)
    return tmp_path


def runs(remake="all"):
    return LongRuns("tiny", ["one", "two"], remake)


def store(root):
    shutil.copytree(root / "_build/results", root / "book/results", dirs_exist_ok=True)


def noise(seed, size, scale=1.0):
    return {"values": scale * np.random.default_rng(seed).normal(size=size)}


def never(**settings):
    raise AssertionError("This should have been read, and not made.")


def bowl(centre):
    return rb.Landscape(lambda w: (w - centre).square().sum(1), 2)


def curve_of(long_runs, make=bowl, beta_max=1):
    options = {"beta_max": beta_max, "effort": 0.1, "seed": 3}
    return long_runs.curve("two", make, data="none", settings={"centre": 1}, **options)


def test_stored_arrays_carry_the_settings_that_made_them(root, monkeypatch):
    write_chapter(root, "")
    for name, value in {"n": 4, "word": "two words", "width": 0.5}.items():
        monkeypatch.setattr(sys.modules["__main__"], name, value, raising=False)
    runs("one").arrays("one", noise, data="dice", seed=7, size=np.int64(4))
    store(root)
    later = runs("two")
    read = later.arrays("one", never, data="coins", seed=8, size=99)
    assert np.array_equal(read["values"], noise(7, 4)["values"])
    made = later.provenance("one")
    assert (made.data, made.seed, made.settings) == ("dice", 7, {"size": 4})
    assert made.command == "riskbook run tiny -p n 4 -p word 'two words' -p remake one"
    assert made.versions["numpy"] == np.__version__
    assert "cpu" in made.hardware and made.seconds > 0
    assert stored_provenance() == {("tiny", "one"): made}


def test_a_result_records_its_commit_and_the_status_page_lists_it(root, monkeypatch):
    def git(*words):
        who = "-c", "user.name=Test", "-c", "user.email=test@example.org"
        return subprocess.check_output(["git", *who, *words], cwd=root, text=True)

    def recorded(seed):
        long_runs = runs()
        long_runs.arrays("one", noise, data="noise", seed=seed, size=2)
        return long_runs.provenance("one").versions["commit"]

    monkeypatch.setattr("riskbook_lib.publishing._provenance.LIBRARY", root / "library")
    (root / "code.py").write_text("first")
    git("init", "-q")
    git("add", "code.py")
    git("commit", "-qm", "First")
    commit = git("rev-parse", "--short", "HEAD").strip()
    assert recorded(seed=0) == commit
    (root / "code.py").write_text("edited")
    assert recorded(seed=1) == f"{commit}-dirty"
    store(root)
    assert f"| {commit}-dirty |" in stored_results(root)


@pytest.mark.parametrize(
    ("hardware", "cost"),
    [
        ("Xeon (cpu, 1 thread)", "| 4.0 on Xeon"),
        ("H100", "| 2.0 on H100 |"),
        ("H100; Xeon (cpu, 1 thread)", "| 2.0 on H100; Xeon"),
    ],
)
def test_the_status_page_gives_cpu_time_or_a_gpus_wall_time(root, hardware, cost):
    made = _results.Provenance("", "", {}, 0, hardware, {}, "2027-01-02", 120, 240)
    _results.write(root / "book/results/tiny/one.npz", {"values": np.zeros(1)}, made)
    assert cost in stored_results(root)


def test_a_stored_curve_is_that_of_risk_entropy(root):
    curve_of(runs())
    store(root)
    later = runs("")
    direct = rb.risk_entropy(bowl(1), 1, effort=0.1, seed=3).log_partition(1).value
    for curve in (curve_of(later, never, beta_max=50), stored_result("tiny", "two")):
        assert curve.log_partition(1).value == direct
    made = later.provenance("two")
    assert made.settings == {
        "centre": 1,
        "beta_max": 1,
        "effort": 0.1,
        "kernel": "auto",
    }
    assert made.cpu_seconds == curve.info["cpu_seconds"] > 0


def test_a_curve_takes_and_records_a_number_of_chains():
    made, options = runs(), {"beta_max": 1, "effort": 0.1, "settings": {"centre": 1}}
    curve = made.curve("two", bowl, data="none", chains=64, **options)
    assert curve.info["chains"] == made.provenance("two").settings["chains"] == 64


def test_a_finished_curve_is_kept_but_not_for_another_landscape(root, monkeypatch):
    def read_centre(centre):
        return bowl(float(os.environ["CENTRE"]))

    monkeypatch.setenv("CENTRE", "1")
    first = curve_of(runs(), read_centre).info["seconds"]
    assert curve_of(runs(), read_centre).info["seconds"] == first
    monkeypatch.setenv("CENTRE", "2")
    with pytest.raises(ValueError, match="(?s)another landscape.*afresh, delete"):
        curve_of(runs(), read_centre)
    risk = curve_of(runs(), lambda centre: bowl(0)).boltzmann_risk(1)
    assert abs(risk.value - 2 / 3) < 4 * risk.stderr < 8 / 9 - 2 / 3


def test_changed_code_is_run_afresh_and_what_the_old_code_made_stays_kept():
    def make(function):
        return runs().arrays("one", function, data="")

    first = make(lambda seed: {"value": 1, "at": time.time_ns()})
    assert make(lambda seed: {"value": 2, "at": time.time_ns()})["value"] == 2
    assert make(lambda seed: {"value": 1, "at": time.time_ns()}) == first


def test_settings_that_json_confuses_are_not_one_run():
    def kind(seed, table):
        return {"kind": type(next(iter(table))).__name__}

    for key, name in ((1, "int"), ("1", "str")):
        assert runs().arrays("one", kind, data="", table={key: 0})["kind"] == name


def test_two_different_runs_cannot_have_one_name(root):
    long_runs = runs()
    for _ in range(2):
        long_runs.arrays("one", noise, data="", size=1)
    for function, size in ((noise, 2), (never, 1)):
        with pytest.raises(BookError, match="its own name"):
            long_runs.arrays("one", function, data="", size=size)
    assert _results.read(root / "_build/results/tiny/one.npz")["values"].shape == (1,)


def test_what_a_release_kept_without_its_code_is_used_once_vouched_for(root):
    earlier = root / "_build/tiny.kept/one-979914bbec68"  # as that release named it
    earlier.mkdir(parents=True)
    shutil.copy(FIXTURES / "one.npz", earlier / "case-0.npz")
    with pytest.raises(BookError, match="did not record its code") as asked:
        runs().arrays("one", never, data="dice", size=3)
    assert os.listdir(earlier.parent) == [earlier.name]
    earlier.rename(earlier.with_name(re.search(r"to (one-\S+)", str(asked.value))[1]))
    kept = runs().arrays("one", never, data="dice", size=3)
    assert kept["squares"].tolist() == [[0, 1, 4], [0, 2, 8]]


def test_only_a_kept_file_brings_the_advice_to_delete_its_folder(root):
    runs().arrays("one", noise, data="", size=1)
    [case] = root.glob("_build/tiny.kept/*/case-0.npz")
    case.write_text("damaged")
    with pytest.raises(ValueError, match="(?s)damaged.*afresh, delete"):
        runs().arrays("one", noise, data="", size=1)
    with pytest.raises(ValueError, match="damaged") as another:
        runs().arrays("two", lambda seed: _results.read(case), data="")
    assert not hasattr(another.value, "__notes__")


def test_cases_resume_and_other_settings_destroy_nothing(root):
    def fragile(seed, size, scale):
        with open("called", "a") as called:
            called.write(str(scale))
        if Path("called").read_text() == "12":
            raise KeyboardInterrupt
        return noise(seed, size, scale)

    def make(size):
        cases = [{"scale": 1}, {"scale": 2}, {"scale": 3}]
        return runs().arrays("one", fragile, data="dice", cases=cases, size=size)

    with pytest.raises(KeyboardInterrupt):
        make(5)
    assert np.array_equal(make(5)["values"], np.outer([1, 2, 3], noise(0, 5)["values"]))
    assert (root / "called").read_text() == "1223"
    assert make(6)["values"].shape == (3, 6)
    assert make(5)["values"].shape == (3, 5)
    assert (root / "called").read_text() == "1223123"


def test_local_workers_take_a_lambda_and_have_one_thread(monkeypatch):
    monkeypatch.setenv("RISKBOOK_WORKERS", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    long_runs, cases = runs(), [{"seed": 4}, {"seed": 5}]
    made = long_runs.arrays(
        "one", lambda seed: {"seed": seed, "pid": os.getpid()}, data="", cases=cases
    )
    assert made["seed"].tolist() == [4, 5]
    assert os.getpid() not in made["pid"]
    assert "1 thread)" in long_runs.provenance("one").hardware


def test_zero_workers_are_refused(monkeypatch):
    monkeypatch.setenv("RISKBOOK_WORKERS", "0")
    with pytest.raises(ValueError, match="RISKBOOK_WORKERS must be 1 or more"):
        curve_of(runs(), never)


def test_a_dask_scheduler_runs_curves_and_cases(monkeypatch):
    from distributed import LocalCluster

    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1,
        processes=False,
        dashboard_address=None,
        scheduler_kwargs=quiet,
        host="127.0.0.1",
        protocol="tcp://",
    ) as cluster:
        monkeypatch.setenv("RISKBOOK_SCHEDULER", cluster.scheduler_address)
        made = runs().arrays("one", noise, data="", cases=[{}, {"seed": 1}], size=2)
        assert cluster.scheduler.n_tasks == 2
        curve_of(runs())
        assert cluster.scheduler.n_tasks > 2
    assert np.array_equal(made["values"][1], noise(1, 2)["values"])


@pytest.mark.parametrize("wanted", [1, 2])
def test_two_runs_cannot_make_one_result_at_once(wanted):
    def make(seed, size):
        with pytest.raises(BookError, match="Another run"):
            runs().arrays("one", make, data="", size=wanted)
        return runs().arrays("two", noise, data="", size=size)

    assert runs().arrays("one", make, data="", size=1)["values"].shape == (1,)


def test_the_status_says_when_kept_work_is_passed_over(root, monkeypatch):
    monkeypatch.setenv("RISKBOOK_PROGRESS", "status")
    read = (root / "status").read_text
    first = runs().arrays("one", lambda seed: {"line": read()}, data="")["line"]
    second = runs().arrays("one", lambda seed: {"text": read()}, data="")["text"]
    assert first == "one (1 of 2): 0 of 1 cases"
    assert second == "one (1 of 2; not using what other code made): 0 of 1 cases"


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: runs("one, twoo"), BookError, "remake 'twoo'. Did you mean 'two'"),
        (lambda: LongRuns("tiny", ["../up"], ""), ValueError, "cannot name"),
        (lambda: runs().arrays("six", never, data=""), BookError, "not declared"),
        (lambda: runs().provenance("one"), ValueError, "before its provenance"),
        (lambda: runs().arrays("one", never, data="", f=len), TypeError, "settings"),
        (
            lambda: runs().arrays("one", never, data="", cases=[]),
            ValueError,
            "no cases",
        ),
        (lambda: curve_of(runs("")), FileNotFoundError, "-p remake two"),
    ],
)
def test_mistakes_are_named_before_any_work(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda seed: [1], "dict of arrays"),
        (lambda seed: {"header": 1}, "cannot be called"),
        (lambda seed: {"model": object()}, "cannot be stored"),
        (lambda seed: noise(seed, seed), "same names and shapes"),
    ],
)
def test_what_cannot_be_stored_is_refused(root, compute, message):
    with pytest.raises((TypeError, ValueError), match=message):
        runs().arrays("one", compute, data="", cases=[{"seed": 1}, {"seed": 2}])
    assert not (root / "_build/results").exists()


def test_version_1_is_read(root):
    shutil.copytree(FIXTURES, root / "book/results/tiny")
    assert stored_result("tiny", "one")["squares"].tolist() == [[0, 1, 4], [0, 2, 8]]
    risk = stored_result("tiny", "two").boltzmann_risk(1)
    assert abs(risk.value - 8 / 9) < 4 * risk.stderr  # exact for this bowl
    assert stored_provenance()["tiny", "two"].settings["centre"] == 1


def test_damaged_pickled_and_later_files_are_named(root):
    path = root / "book/results/tiny/one.npz"
    path.parent.mkdir(parents=True)
    path.write_bytes((FIXTURES / "one.npz").read_bytes()[:-30])
    with pytest.raises(ValueError, match="one.npz is damaged"):
        stored_provenance()
    with np.load(FIXTURES / "one.npz") as file:
        np.savez(path, header=file["header"], trap=np.array([None]))
    with pytest.raises(ValueError, match="one.npz is damaged.*allow_pickle"):
        stored_result("tiny", "one")
    replace(_results._FORMAT, version=2).write(path, {}, {})
    with pytest.raises(ValueError, match="Upgrade riskbook"):
        stored_result("tiny", "one")


def test_the_status_names_the_run_and_the_time_left(root, monkeypatch, capsys):
    shutil.copytree(FIXTURES, root / "book/results/tiny")
    monkeypatch.delenv("RISKBOOK_PROGRESS")
    monkeypatch.setattr(status_line, "_LOG_REFRESH", 0.01)

    def wait_for_the_line(seed):
        for _ in range(3000):
            if f"{seed} of 2 cases" in sys.stderr.getvalue():
                break
            time.sleep(0.01)
        return {"seed": seed}

    with status_line.relaying() as progress, variables(progress):
        runs().arrays("one", wait_for_the_line, data="", cases=[{}, {"seed": 1}])
    said = capsys.readouterr().err
    assert said.startswith("one (1 of 2; the rest last took ")
    assert "): 1 of 2 cases, " in said and " s left\n" in said
