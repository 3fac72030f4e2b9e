import errno
import json
import os
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import long_runs
import numpy as np
import pytest
from long_runs import QUICK, assert_same_samples, interrupted, network, valley

import riskbook_lib as rb
from riskbook_lib.sampling.run import checkpoint
from riskbook_lib.sampling.run.population import Population


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)
    return tmp_path / "run.npz"


@pytest.fixture(scope="module")
def unbroken():
    return rb.risk_entropy(valley(), **QUICK)


@pytest.fixture
def begun(path):
    with interrupted(lambda stages: len(stages) == 3):
        rb.risk_entropy(valley(), **QUICK, checkpoint=path)
    return path


def header_of(path):
    with np.load(path) as file:
        return json.loads(file["header"].tobytes())


def rewrite(path, without="?", **fields):
    text = json.dumps(header_of(path) | fields)
    with np.load(path) as file:
        arrays = {k: v for k, v in file.items() if not k.startswith(without)}
    np.savez(path, **arrays | {"header": np.frombuffer(text.encode(), np.uint8)})


def assert_refused(path, message, landscape=None, error=ValueError, **options):
    before = path.read_bytes()
    with pytest.raises(error, match=message):
        rb.risk_entropy(landscape or valley(), **QUICK | options, checkpoint=path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("landscape", "options"),
    [
        (valley, {}),
        (valley, {"beta_max": 0.4, "kernel": "pcn"}),
        (valley, {"beta_max": 0.4, "best_known": 0.0}),
        (network, {"beta_max": 0.4}),
        (network, {"beta_max": 0.4, "kernel": "minibatch"}),
    ],
)
def test_a_run_stopped_after_every_stage_gives_the_same_samples(
    path, landscape, options
):
    options = QUICK | options
    expected = rb.risk_entropy(landscape(), **options)
    for _ in expected._stages:
        with interrupted(lambda stages: True):
            rb.risk_entropy(landscape(), **options, checkpoint=path)
    curve = rb.risk_entropy(landscape(), **options, checkpoint=path)
    assert_same_samples(curve, expected)


def test_ctrl_c_in_the_middle_of_a_stage(path, unbroken, monkeypatch):
    visit, visits = Population.visit, count()
    in_cooling, in_heating = 5, 2 * len(unbroken._stages) - 3

    def stop_between_the_populations(population, request):
        if next(visits) in (in_cooling, in_heating):
            signal.raise_signal(signal.SIGINT)
        return visit(population, request)

    monkeypatch.setattr(Population, "visit", stop_between_the_populations)
    for heating in (False, True):
        with interrupted(lambda stages: False):
            rb.risk_entropy(valley(), **QUICK, checkpoint=path)
        with np.load(path) as file:
            assert file["heating"][-1] == heating
    assert_same_samples(rb.risk_entropy(valley(), **QUICK, checkpoint=path), unbroken)


KILLED_WHILE_WRITING = """
import itertools, os, signal, sys
import riskbook_lib as rb
from long_runs import QUICK, valley
from riskbook_lib.sampling.run import checkpoint

def fsync(descriptor, writes=itertools.count(1)):
    if next(writes) == int(sys.argv[2]):
        os.ftruncate(descriptor, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync, checkpoint._WORK_PER_WRITE = fsync, 0
rb.risk_entropy(valley(), **QUICK, checkpoint=sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_sigkill_in_the_middle_of_a_write(path, unbroken):
    folders = [Path(rb.__file__).parents[1], Path(long_runs.__file__).parent]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    for heating, write in [(False, 4), (True, len(unbroken.betas) + 1)]:
        command = [sys.executable, "-c", KILLED_WHILE_WRITING, path, str(write)]
        assert subprocess.run(command, env=variables).returncode == -signal.SIGKILL
        with np.load(path) as file:
            assert file["heating"][-1] == heating
        assert len(list(path.parent.glob(".run.npz.*"))) == 1
    assert_same_samples(rb.risk_entropy(valley(), **QUICK, checkpoint=path), unbroken)
    assert list(path.parent.iterdir()) == [path]


def test_skipped_writes_lose_only_time(path, unbroken, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 1e9)
    with interrupted(lambda stages: len(stages) == 4):
        rb.risk_entropy(valley(), **QUICK, checkpoint=path)
    with np.load(path) as file:
        assert len(file["beta"]) == 1
    assert_same_samples(rb.risk_entropy(valley(), **QUICK, checkpoint=path), unbroken)
    with np.load(path) as file:
        assert len(file["beta"]) == len(unbroken._stages)


def test_a_finished_run_is_not_made_again(begun, monkeypatch):
    rewrite(begun, seconds=1e6, cpu_seconds=2e6, hardware=["an abacus"])
    curve = rb.risk_entropy(valley(), **QUICK, checkpoint=str(begun))
    assert curve.info["seconds"] > 1e6 and curve.info["cpu_seconds"] > 2e6
    assert "an abacus" in curve.info["hardware"] and "cpu" in curve.info["hardware"]
    with np.load(begun) as file:
        chains = np.hstack([file[f"population{i}/state/risk"] for i in (0, 1)])
        top = next(stage for stage in curve._stages if stage.beta == 2)
        np.testing.assert_array_equal(chains, top.risks[-1])
    monkeypatch.delattr(Population, "visit")
    again = rb.risk_entropy(valley(), **QUICK, checkpoint=begun)
    assert again.info == curve.info
    assert_same_samples(again, curve)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"beta_max": 0.01}, "beta_max was 2.0 and is now 0.01"),
        ({"effort": 0.04}, "effort was 0.03"),
        ({"kernel": "pcn"}, "kernel was 'auto'"),
        ({"best_known": 0.0}, "best_known was None"),
        ({"landscape": rb.Landscape(lambda w: w.sum(1), 4)}, "dim was 3"),
        ({"landscape": valley(stiffness=1.0001)}, "another landscape"),
        ({"chains": 64}, "chains was None and is now 64"),
    ],
)
def test_another_run_is_refused(begun, options, message):
    assert_refused(begun, message, **options)


def test_one_changed_label_and_another_best_known_are_noticed(path):
    start = np.zeros(network().dim)
    with interrupted(lambda stages: True):
        rb.risk_entropy(network(), **QUICK, best_known=start, checkpoint=path)
    assert_refused(path, "examples_digest", network(relabel=True), best_known=start)
    assert_refused(path, "best_known was", network(), best_known=start + 0.01)


def ordered(centre):
    """All the fixed points by which a checkpoint first knows it are forbidden."""
    return lambda w: (w - centre).square().sum(1).where((w.diff() > 0).all(1), np.inf)


@pytest.mark.parametrize("ended", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (ordered(0), ordered(0.1)),
        (lambda w: 1e8 + w.square().sum(1), lambda w: 1e8 + 0.1 + w.square().sum(1)),
        (lambda w: 1e8 + w.square().sum(1), lambda w: 1e8 + w.abs().sum(1)),
    ],
    ids=["other data", "an added constant", "another function"],
)
def test_another_risk_is_refused_whatever_its_size(path, first, second, ended):
    with interrupted(lambda stages: not ended or stages[-1].heating > stages[-1].beta):
        rb.risk_entropy(rb.Landscape(first, 4), **QUICK, checkpoint=path)
    assert_refused(path, "chains now have other risks", rb.Landscape(second, 4))
    rb.risk_entropy(rb.Landscape(first, 4), **QUICK, checkpoint=path)


def test_another_smooth_is_refused(begun):
    landscape = rb.Landscape(lambda w: w.sum(1) ** 2, 3, smooth=False)
    assert_refused(begun, "smooth was None and is now False", landscape)


def test_a_run_keeps_its_plan_where_a_new_one_would_differ(begun, unbroken):
    curve = rb.risk_entropy(valley(populations=3), **QUICK, checkpoint=begun)
    assert_same_samples(curve, unbroken)


def test_another_methods_checkpoint_is_refused(begun):
    with pytest.raises(
        ValueError, match="method was 'risk_entropy' and is now 'sample'"
    ):
        rb.sample(valley(), 2, effort=QUICK["effort"], checkpoint=begun)


def test_load_names_a_checkpoint_as_such(begun):
    with pytest.raises(ValueError, match="is a checkpoint, not a saved curve. Repeat"):
        rb.load(begun)


def test_rounding_is_not_another_landscape(begun):
    assert rb.risk_entropy(valley(stiffness=1.0000001), **QUICK, checkpoint=begun)


def test_another_device_and_a_later_version(begun):
    rewrite(begun, settings=header_of(begun)["settings"] | {"device": "cuda"})
    assert_refused(begun, "device was 'cuda' and is now 'cpu'")
    rewrite(begun, version=4)
    assert_refused(begun, "format version 4.*Upgrade riskbook")


def test_missing_parts(begun):
    rewrite(begun, without="population1/state/mean")  # which some states rightly lack
    assert_refused(begun, "damaged.*lacks population1/state/mean")
    rewrite(begun, without="population1/state/widths", arrays=[])
    assert_refused(begun, "do not suit their sampler, at 'widths'")
    rewrite(begun, without="population1")
    assert_refused(begun, "damaged.*lacks population 1")


def test_other_files_are_never_overwritten(begun, bowl_curve):
    whole = begun.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    narrowed = whole.replace(b", 3), }", b", 1), }", 1)  # the shape of the positions
    for content in [b"", b"my thesis", whole[:middle], flipped, narrowed]:
        begun.write_bytes(content)
        assert_refused(begun, "damaged or is not a checkpoint")
    bowl_curve.save(begun)
    assert_refused(begun, "is a saved curve, not a checkpoint")


def test_a_full_disk_keeps_the_last_checkpoint(begun, unbroken, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert_refused(begun, "No space left.*Make room", error=OSError)
    assert_same_samples(rb.risk_entropy(valley(), **QUICK, checkpoint=begun), unbroken)


def test_a_bad_place_is_found_before_any_work(tmp_path, monkeypatch):
    monkeypatch.delattr(Population, "visit")
    (tmp_path / "file").touch()
    for place, error, message in [
        (tmp_path / "file" / "run.npz", OSError, "Could not write the checkpoint"),
        (tmp_path, ValueError, "is a folder"),
        (True, TypeError, "must be the path of a file"),
    ]:
        with pytest.raises(error, match=message):
            rb.risk_entropy(valley(), **QUICK, checkpoint=place)


def test_a_read_only_folder_is_found_before_any_work(tmp_path, monkeypatch):
    folder = tmp_path / "read-only"
    folder.mkdir(0o500)
    if os.access(folder, os.W_OK):
        pytest.skip("this user may write anywhere")
    monkeypatch.delattr(Population, "visit")
    with pytest.raises(PermissionError, match="a folder that you can write to"):
        rb.risk_entropy(valley(), **QUICK, checkpoint=folder / "run.npz")


def test_missing_folders_are_made(bowl, tmp_path):
    rb.risk_entropy(bowl, 0.1, effort=0.02, checkpoint=tmp_path / "a" / "b" / "run")
    assert (tmp_path / "a" / "b" / "run").is_file()


def test_a_checkpoint_past_the_limit_is_refused(begun, monkeypatch):
    monkeypatch.setenv("RISKBOOK_MAX_RESULT_GB", "1e-5")
    assert_refused(begun, "the limit for a checkpoint is 1e-05 GB")
