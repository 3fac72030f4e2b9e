"""`riskbook measure`, from its arguments to its files."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import riskbook_lib as rb
from riskbook_lib.commands.cli import main
from riskbook_lib.commands.measure import plot
from riskbook_lib.commands.measure import run as _measure_run
from riskbook_lib.networks.samplers.layerwise.chains import LayerwiseChains

NETS = """
from torch import nn

def line():
    return nn.Linear(2, 2)

def _hidden():
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2))

def wide():
    return nn.Linear(5, 2)

def broken():
    return 1 / 0

def number():
    return 3

def plane():
    return nn.Linear(2, 1)

def lazy():
    return nn.Sequential(nn.LayerNorm(2), nn.LazyLinear(2))

class Stepped(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)

    def forward(self, x):
        return (super().forward(x) > 0).float()

class Blind(nn.Linear):
    def __init__(self):
        super().__init__(1, 2, bias=False)

    def forward(self, x):
        return super().forward((40 * x[:, 1:]).sin())

class Contrary(Blind):
    def forward(self, x):
        return super().forward(x) / 100 + nn.functional.pad(x[:, :1], (0, 1))
"""
VERSION_1 = Path(__file__).parents[1] / "release" / "measurement-1.json"
QUICK = ("--effort", "0.2", "--beta-max", "6", "--training-sets", "0")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("nets.py").write_text(NETS)
    x = np.random.default_rng(0).normal(size=(30, 2))
    names = np.where(x[:, 0] > 0, "<b>up", "\x1b[2Jdown")
    rows = (f"{a:.2f},{b:.2f},{name}\n" for (a, b), name in zip(x, names, strict=True))
    Path("data.csv").write_text("".join(rows))


@pytest.fixture
def figures(monkeypatch):
    made = []

    def record(**options):
        made.append(Figure(**options))
        return made[-1]

    monkeypatch.setattr(plot, "Figure", record)
    return made


def measure(*arguments, status=0):
    assert main(["measure", "--out", "out", *arguments]) == status


def written():
    return {p.name: p.read_bytes() for p in Path("out").iterdir() if p.name[0] != "."}


def test_two_models_are_compared_and_names_stay_plain(figures, capsys):
    model, data = "_$\\bad{$.py:_hidden", "$x^$ <i>\a猫.csv"
    Path(model.partition(":")[0]).write_text(NETS)
    Path("data.csv").rename(data)
    measure("nets.py:line", model, data, *QUICK, "--prior", "0.bias=0.25")

    files = written()
    assert set(files) == {
        "curve.npz",
        "curve-2.npz",
        "plot.png",
        "plot.pdf",
        "summary.txt",
        "measurement.json",
    }
    summary = files["summary.txt"].decode()
    assert summary in capsys.readouterr().out
    assert summary.replace("\n", "").isprintable()
    for text in (model, "$x^$ <i>\\x07猫.csv", "\\x1b[2Jdown", "<b>up", "COMPARISON"):
        assert text in summary
    for file, dim in (("curve.npz", 6), ("curve-2.npz", 17)):
        curve = rb.load(Path("out", file))
        assert curve.info["dim"] == dim
        assert f"{curve.annealed_risk(2).value:.3f} +/-" in summary
    assert curve.info["prior"]["scales"]["0.bias"] == 0.25
    (figure,) = figures
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels[:2] == ["nets.py:line", model]
    assert figure.get_suptitle().startswith("$x^$ <i>\\x07\\u732b.csv")
    m, risks = figure.axes[1].lines[0].get_data()
    assert risks[5] == rb.load("out/curve.npz").annealed_risk(m[5]).value

    Path("out/notes.txt").write_text("mine")
    measure("nets.py:line", data, *QUICK, "--held-out", "0")
    assert set(written()) == set(files) - {"curve-2.npz"} | {"notes.txt"}


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("nets data.csv", "should be MODULE:FACTORY"),
        ("absent:line data.csv", "No module named 'absent'"),
        ("absent.py:line data.csv", "No such file"),
        ("nets.py:lime data.csv", "It defines: line, _hidden"),
        ("nets.py:broken data.csv", r"ZeroDivisionError.*nets.py, line 14"),
        ("nets.py:number data.csv", "must return an nn.Module"),
        (
            "nets.py:line nets.py:wide data.csv",
            "wide on data.csv: The model cannot take",
        ),
        ("nets.py:line absent.csv", "does not exist"),
        ("nets.py:line nets.py", "nets.py: "),
        ("nets.py:line data.csv --scored 31", "has 30 examples"),
        ("nets.py:line data.csv --device cuda:99", "not on this machine"),
        ("nets.py:line data.csv --prior fc=1", "parameters are: weight, bias"),
        ("nets.py:line data.csv --out nets.py", "not a folder"),
        ("nets.py:line data.csv --training-sets 1", "no error bar"),
        ("nets.py:plane mnist --loss squared-error", "has classes"),
        ("nets.py:plane data.csv --loss squared-error", "Choose with --label"),
        (
            "nets.py:plane data.csv --loss squared-error --label 3",
            "line 1, column 3, holds .*not a number.*--label",
        ),
        (
            "nets.py:wide data.csv --loss squared-error --label 1",
            "wide on data.csv: The model cannot take",
        ),
    ],
)
def test_bad_input_is_reported_before_any_sampling(
    arguments, message, monkeypatch, capsys
):
    monkeypatch.delattr(_measure_run, "risk_entropy")
    measure(*arguments.split(), status=1)
    assert re.search(message, capsys.readouterr().err)
    assert not Path("out").exists()


def test_an_interrupted_run_resumes_to_the_same_curve(monkeypatch, capsys):
    command = "nets.py:line", "data.csv", *QUICK
    measure(*command, "--out", "whole")
    sweep, betas = LayerwiseChains.sweep, []

    def counted(self, likelihood, record):
        betas.append(likelihood.beta)
        if betas[-1] == 6 and betas.count(6) == 1:
            raise KeyboardInterrupt
        return sweep(self, likelihood, record)

    monkeypatch.setattr(LayerwiseChains, "sweep", counted)
    measure(*command, status=130)
    assert [Path(name).suffix for name in written()] == [".checkpoint"]
    stopped = len(betas)
    measure(*command)
    assert "Resuming nets.py:line" in capsys.readouterr().err
    assert betas[stopped] > 0
    whole, resumed = (rb.load(f"{out}/curve.npz") for out in ("whole", "out"))
    assert resumed.log_partition(6).value == whole.log_partition(6).value
    assert not list(Path("out").glob("*.checkpoint"))


def test_an_untidy_table_is_measured_and_a_killed_runs_files_are_removed():
    rows = (
        f"{i},{i % 7},{'' if i == 4 else i % 5},{2 + i % 2 * 2}\n" for i in range(30)
    )
    Path("data.csv").write_text("n,a,b,c\n" + "".join(rows))
    Path("out").mkdir()
    (draft := Path("out", f".plot.png.{'0' * 32}")).touch()
    measure("nets.py:line", "data.csv", *QUICK, "--drop", "1", "--skip-incomplete")
    summary = " ".join(written()["summary.txt"].decode().split())
    for text in ("left out: n.", "skipped: 1 of 30 (line 6)", "0 = 2, 1 = 4"):
        assert text in summary
    assert not draft.exists()


def numbers():
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(written()["measurement.json"], parse_constant=refuse)


def fields(value, path=""):
    """The path to each field, whatever its place in a list."""
    if isinstance(value, list):
        return {field for item in value for field in fields(item, path + "[]")}
    if isinstance(value, dict) and not path.endswith(".info"):
        return {field for key in value for field in fields(value[key], f"{path}.{key}")}
    return {path}


def test_training_and_the_bound_stand_beside_the_prediction(figures):
    measure("nets.py:line", "data.csv", *QUICK, "--beta-max=20", "--training-sets=3")
    (model,), curve = numbers()["models"], rb.load("out/curve.npz")
    summary = " ".join(written()["summary.txt"].decode().split())

    version_1 = json.loads(VERSION_1.read_text("utf-8"))
    assert fields(version_1) <= fields(numbers())
    assert f"label has risk {numbers()['data']['baseline']:.3f}" in summary
    assert numbers()["version"] == version_1["version"]

    assert [row["m"] for row in model["trained"]] == [1, 2, 5, 10]
    assert all(row["training_risk"] == 0 for row in model["trained"])
    first, *_, last = model["trained"]
    assert last["risk"] < 0.2 < first["risk"]
    assert f"{last['risk']:.3f} +/- {last['stderr']:.3f} (3 sets)" in summary
    plotted = figures[0].axes[1].containers[0].lines[0].get_ydata()
    assert plotted.tolist() == [row["risk"] for row in model["trained"]]

    bound = model["bound"]
    assert bound["value"] == curve.risk_bound(bound["beta"]).value
    assert curve.holdout_risk(bound["beta"]).value < bound["value"]
    assert bound["value"] < curve.risk_bound(2).value
    assert f"at most {bound['value']:.3f}" in summary
    for row in model["predicted"]:
        assert row["risk"]["value"] == curve.annealed_risk(row["m"]).value


def comparisons():
    summary = written()["summary.txt"].decode()
    section = summary.partition("COMPARISON")[2].partition("WHAT THE")[0]
    return [" ".join(each.split()) for each in section.strip().split("\n\n")]


def test_every_pair_is_compared_and_a_lead_must_beat_the_commonest_label():
    names = "nets.py:Blind", "nets.py:Contrary", "nets.py:line"
    options = "--beta-max=20", "--training-sets=4", "--effort=1"
    measure(*names, "data.csv", *options, "--prior=1")
    poor, first, second = comparisons()
    assert poor.startswith("nets.py:Blind against nets.py:Contrary")
    assert poor.count("neither beats giving only the commonest label") == 2
    assert second.startswith("nets.py:Contrary against nets.py:line")
    assert first.count("nets.py:line is ahead") == 2
    blind, _, line = (model["trained"][-1] for model in numbers()["models"])
    assert f"Trained, at m = 10: {blind['risk']:.3f}" in first
    assert f"against {line['risk']:.3f}" in first


def test_regression_gives_the_exact_posterior_risk_of_a_plane():
    x = np.random.default_rng(1).normal(size=(30, 2)).round(2)
    y = (40 + 9 * x[:, 0] + np.random.default_rng(2).normal(size=30)).round(2)
    rows = (f"{a};{b};{c}\n" for (a, b), c in zip(x, y, strict=True))
    Path("data.csv").write_text("a;b;price\n" + "".join(rows).replace(".", ","))
    options = "--loss=squared-error --scored=30 --prior=1 --training-sets=2 --effort=1"
    measure("nets.py:plane", "data.csv", *QUICK, *options.split())
    (model,) = numbers()["models"]

    inputs = np.column_stack([(x - x.mean(0)) / x.std(0), np.ones(30)])
    targets, last = (y - y.mean()) / y.std(), model["predicted"][-1]
    curvature, pull = inputs.T @ inputs / 30, inputs.T @ targets / 30
    covariance = np.linalg.inv(np.eye(3) + 2 * last["m"] * curvature)
    misses = inputs @ covariance @ (2 * last["m"] * pull) - targets
    exact = np.mean(misses**2) + np.trace(curvature @ covariance)
    assert last["risk"]["trusted"]
    assert abs(last["risk"]["value"] - exact) < 4 * last["risk"]["stderr"] < exact / 5
    assert model["bound"] is None and last["held_out_risk"] is None
    assert model["trained"][-1]["training_risk"] < 0.05


def test_a_named_scale_overrides_the_overall_one():
    measure("nets.py:lazy", "data.csv", *QUICK, "--prior=2", "--prior=1.bias=0.5")
    scales = rb.load("out/curve.npz").info["prior"]["scales"]
    assert scales == {"0.weight": 0, "0.bias": 0, "1.weight": 2, "1.bias": 0.5}


def test_arrays_may_hold_several_targets():
    x = np.random.default_rng(0).normal(size=(30, 2))
    np.savez("data.npz", x=x, y=5 * x[:, ::-1])
    measure("nets.py:line", "data.npz", *QUICK, "--loss=squared-error")
    summary = " ".join(written()["summary.txt"].decode().split())
    assert "Giving only the mean target has risk 2.000" in summary


def test_a_time_limit_leaves_a_run_that_the_same_command_carries_on():
    command = "nets.py:line", "data.csv", *QUICK, "--loss=cross-entropy"
    measure(*command, "--training-sets=2", "--time-limit=1e-6")
    (short,) = numbers()["models"]
    assert short["beta_reached"] < 6 and short["trained"] == []
    assert b"The time limit ended" in b" ".join(written()["summary.txt"].split())
    first_draws = rb.load("out/curve.npz")._stages[1].risks

    measure(*command, "--time-limit=1e6")
    assert numbers()["models"][0]["beta_reached"] == 6
    assert np.array_equal(rb.load("out/curve.npz")._stages[1].risks, first_draws)
    assert not list(Path("out").glob("*.checkpoint"))


def test_a_model_that_cannot_be_trained_is_still_measured(capsys):
    measure("nets.py:Stepped", "data.csv", *QUICK, "--training-sets=2")
    assert "could not be trained" in capsys.readouterr().err
    assert numbers()["models"][0]["predicted"]


def test_a_file_of_the_users_is_not_replaced(capsys):
    Path("out").mkdir()
    Path("out/summary.txt").write_text("mine")
    measure("nets.py:line", "data.csv", status=1)
    assert "not written by riskbook" in capsys.readouterr().err
    assert written() == {"summary.txt": b"mine"}


def test_it_needs_none_of_the_books_packages():
    absent = "IPython ipywidgets jupytext nbformat papermill yaml torchvision mlxtend"
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent.split()}))
from riskbook_lib.commands.cli import main
assert "torch" not in sys.modules
sys.exit(main(["measure", "nets:line", "data.csv", *{QUICK}]))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert rb.load("_build/measure/curve.npz").info["examples"] == 20
