import errno
import json
import os
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from estimates import assert_matches

import riskbook_lib as rb

VERSION_1 = Path(__file__).with_name("curve-version-1.npz")
VERSION_2 = Path(__file__).with_name("curve-version-2.npz")
VERSION_3 = Path(__file__).with_name("curve-version-3.npz")


def rewritten(folder, source=VERSION_1, **changes):
    with np.load(source) as archive:
        arrays = dict(archive)
    for name, change in changes.items():
        arrays[name] = change(arrays[name])
    np.savez(folder / "curve.npz", **{k: v for k, v in arrays.items() if v is not None})
    return folder / "curve.npz"


def header_with(**fields):
    def change(header):
        text = json.dumps(json.loads(header.tobytes()) | fields)
        return np.frombuffer(text.encode(), dtype=np.uint8)

    return change


def test_every_read_off_survives(bowl_curve, tmp_path):
    stages = [
        replace(s, records=s.records | {"holdout": s.risks + 1})
        for s in bowl_curve._stages
    ]
    curve = rb.Curve(stages, bowl_curve.info)
    curve.save(tmp_path / "no suffix")
    loaded = rb.load(str(tmp_path / "no suffix"))
    assert (loaded.info, repr(loaded)) == (curve.info, repr(curve))
    thermal = "log_partition boltzmann_risk holdout_risk learning_coefficient"
    for name in [*thermal.split(), "log_mass", "entropy"]:
        assert vars(getattr(loaded, name)(1.5)) == vars(getattr(curve, name)(1.5))


def test_version_1_still_loads():
    """A run on the share of four weights that are positive, held out as 1 - R."""
    curve = rb.load(VERSION_1)
    assert curve.info["beta_max"] == curve.beta_trusted == 4
    positive = 1 / (1 + np.e)
    for estimate, exact in [
        (curve.log_partition(4), 4 * np.log((1 + 1 / np.e) / 2)),
        (curve.boltzmann_risk(4), positive),
        (curve.holdout_risk(4), 1 - positive),
        (curve.entropy(0.5), np.log(6 / 16 * 4)),
    ]:
        assert abs(estimate.value - exact) < 4 * estimate.stderr < 0.3


def test_version_3_still_loads_and_keeps_what_each_move_and_the_search_found():
    """A run on a narrow spike in a slab, in ten dimensions."""
    curve = rb.load(VERSION_3)
    assert 0.5 < curve._stages[1].by_move["kernel"] < 1
    assert curve.log_partition(0.1).trusted
    assert "narrow basin" in curve.log_partition(1).reason


def test_version_2_still_loads_and_keeps_its_forbidden_region(tmp_path):
    """A run on |w|² / 2 in two dimensions, or 1e10 unless both weights are positive."""
    rb.load(VERSION_2).save(tmp_path / "again.npz")
    for curve in rb.load(VERSION_2), rb.load(tmp_path / "again.npz"):
        assert_matches(curve.log_partition(3), -np.log(16), 0.1)
        assert "from 1e+10 up are forbidden" in curve.log_mass(1e11).reason


@pytest.mark.parametrize(
    "changes",
    [
        {"forbidden": lambda a: -a},
        {"forbidden": lambda a: a + 1},
        {"penalty": lambda a: a * np.nan},
        {"penalty": lambda a: a[1:]},
    ],
)
def test_an_inconsistent_forbidden_region_is_refused(changes, tmp_path):
    with pytest.raises(ValueError, match="damaged or is not a saved curve"):
        rb.load(rewritten(tmp_path, VERSION_2, **changes))


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    with pytest.raises(ValueError, match="format version 4.*Upgrade riskbook"):
        rb.load(rewritten(tmp_path, header=header_with(version=4)))


@pytest.mark.parametrize(
    "changes",
    [
        {"header": header_with(format="other")},
        {"header": header_with(version="one")},
        {"risk": lambda a: None},
        {"risk": lambda a: a[1:]},
        {"risk": lambda a: a * np.nan},
        {"holdout": lambda a: a[:, 1:]},
        {"beta": lambda a: a + 1},
        {"heating": lambda a: a & False},
        {"heating": lambda a: a.astype(int)},
        {"group": lambda a: a + 10**9},
        {"group": lambda a: a * 1.0},
        {"acceptance": lambda a: a[1:]},
    ],
)
def test_inconsistent_arrays_are_refused(changes, tmp_path):
    with pytest.raises(ValueError, match="damaged or is not a saved curve"):
        rb.load(rewritten(tmp_path, **changes))


def test_damaged_bytes_are_refused(tmp_path):
    whole = VERSION_1.read_bytes()
    middle = len(whole) // 2
    for damaged in [
        b"",
        whole[:middle],
        whole[:middle] + bytes(9) + whole[middle + 9 :],
    ]:
        (tmp_path / "curve.npz").write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged or is not a saved curve"):
            rb.load(tmp_path / "curve.npz")


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    marker = LeavesAMark(tmp_path / "unpickled")
    (tmp_path / "plain").write_bytes(pickle.dumps(marker))
    nested = rewritten(tmp_path, risk=lambda a: np.array([marker]))
    for path in (tmp_path / "plain", nested):
        with pytest.raises(ValueError, match="not a saved curve"):
            rb.load(path)
    assert not marker.path.exists()


def test_a_failed_save_keeps_the_old_file(bowl_curve, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "curve.npz"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space left.*save it elsewhere"):
        bowl_curve.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"earlier"


def test_missing_paths(bowl_curve, tmp_path):
    with pytest.raises(FileNotFoundError, match="Could not save the curve"):
        bowl_curve.save(tmp_path / "absent" / "curve.npz")
    with pytest.raises(FileNotFoundError):
        rb.load(tmp_path / "absent.npz")


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    with np.load(VERSION_1) as archive:
        np.savez_compressed(tmp_path / "bomb.npz", **archive, padding=np.zeros(10**6))
    assert (tmp_path / "bomb.npz").stat().st_size < 10**6
    assert rb.load(tmp_path / "bomb.npz").beta_trusted == 4
    monkeypatch.setenv("RISKBOOK_MAX_RESULT_GB", "0.001")
    with pytest.raises(ValueError, match="holds 0.008.* GB.*limit.*is 0.001 GB"):
        rb.load(tmp_path / "bomb.npz")
    monkeypatch.setenv("RISKBOOK_MAX_RESULT_GB", "plenty")
    with pytest.raises(ValueError, match="must be a number of gigabytes"):
        rb.load(VERSION_1)


def test_an_array_that_claims_to_be_huge_is_refused(tmp_path):
    path = rewritten(tmp_path, risk=lambda a: None)
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    with zipfile.ZipFile(path, "a") as archive, archive.open("risk.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, claim)
    with pytest.raises(ValueError, match="damaged or is not a saved curve"):
        rb.load(path)
