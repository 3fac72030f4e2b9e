import hashlib
import io
import pickle
import struct
import tarfile
import zipfile
import zlib
from types import SimpleNamespace

import numpy as np
import pooch
import pytest
import torch
from loopback import serving
from torchvision.datasets import CIFAR10

from riskbook_lib.networks.data import _cifar10, cifar10

FOLDER, ARCHIVE = "cifar-10-batches-py", "cifar-10-python.tar.gz"
REAL_PARTS, REAL_URL = dict(_cifar10._PARTS), _cifar10._MIRROR + ARCHIVE

generator = np.random.default_rng(0)
ARRAYS = {
    "x_train": generator.integers(256, size=(100, 32, 32, 3), dtype=np.uint8),
    "y_train": np.arange(100, dtype=np.uint8) % 10,
    "x_test": generator.integers(256, size=(30, 32, 32, 3), dtype=np.uint8),
    "y_test": generator.permutation(30).astype(np.uint8) % 10,
}


class Python2Pickler(pickle._Pickler):
    """Writes text and bytes as Python 2's str, as the original files hold them."""

    def save_string(self, value):
        raw = value.encode() if isinstance(value, str) else value
        short = len(raw) < 256
        self.write(b"U" if short else b"T")
        self.write(struct.pack("<B" if short else "<i", len(raw)) + raw)
        self.memoize(value)

    dispatch = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}


def batch(x, y):
    content = {
        "batch_label": "a batch",
        "labels": y.tolist(),
        "data": x.transpose(0, 3, 1, 2).reshape(len(x), -1),
        "filenames": [f"image_{i}.png" for i in range(len(x))],
    }
    stream = io.BytesIO()
    Python2Pickler(stream, protocol=2).dump(content)
    return stream.getvalue()


fifths = np.split(ARRAYS["x_train"], 5), np.split(ARRAYS["y_train"], 5)
BATCHES = {f"data_batch_{i}": b for i, b in enumerate(map(batch, *fifths), start=1)}
BATCHES["test_batch"] = batch(ARRAYS["x_test"], ARRAYS["y_test"])


def md5(content):
    return hashlib.md5(content).hexdigest()


def archive(batches=BATCHES):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as tar:
        for name, content in reversed(batches.items()):
            member = tarfile.TarInfo(f"{FOLDER}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return stream.getvalue()


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    """An empty RISKBOOK_DATA, and a reader that takes ARRAYS for CIFAR-10."""
    for name, head in (("train", 40), ("test", 30)):
        x, y = ARRAYS[f"x_{name}"], ARRAYS[f"y_{name}"]
        md5s = {file: md5(BATCHES[file]) for file in REAL_PARTS[name].md5s}
        sums = zlib.crc32(x[:head]), zlib.crc32(y[:head])
        part = _cifar10._Part(len(y), md5s, head, *sums)
        monkeypatch.setitem(_cifar10._PARTS, name, part)
    monkeypatch.setattr(_cifar10, "_MIRROR", (tmp_path / "absent").as_uri())
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("RISKBOOK_DATA", str(tmp_path / "data"))
    (tmp_path / "data" / FOLDER).mkdir(parents=True)
    return tmp_path / "data"


def write(folder, layout):
    if layout == "npz":
        np.savez(folder / "cifar10.npz", **ARRAYS)
    elif layout == "archive":
        (folder / ARCHIVE).write_bytes(archive())
    else:
        for name, content in BATCHES.items():
            (folder / FOLDER / name).write_bytes(content)


def pixels(x):
    mean = torch.tensor([0.4914, 0.4822, 0.4465])
    deviation = torch.tensor([0.2470, 0.2435, 0.2616])
    return ((x.permute(0, 2, 3, 1) * deviation + mean) * 255).round().byte().numpy()


def assert_reads_everything():
    for part, sizes in (("train", (70, 30)), ("test", (30,))):
        x, y = map(
            torch.cat, zip(*cifar10(*sizes, part=part, shuffle=False), strict=True)
        )
        assert (x.dtype, y.dtype) == (torch.float32, torch.int64)
        assert np.array_equal(pixels(x), ARRAYS[f"x_{part}"])
        assert np.array_equal(y, ARRAYS[f"y_{part}"])


def test_the_address_and_checksums_are_torchvisions():
    assert (CIFAR10.url, CIFAR10.tgz_md5) == (REAL_URL, _cifar10._ARCHIVE_MD5)
    ours = REAL_PARTS["train"].md5s | REAL_PARTS["test"].md5s
    assert ours == dict(CIFAR10.train_list + CIFAR10.test_list)


def test_torchvision_reads_these_batches_as_the_same_images(folder, monkeypatch):
    write(folder, "batches")
    monkeypatch.setattr(CIFAR10, "_check_integrity", lambda self: True)
    monkeypatch.setattr(CIFAR10, "_load_meta", lambda self: None)
    assert np.array_equal(CIFAR10(folder).data, ARRAYS["x_train"])


@pytest.mark.parametrize("layout", ["npz", "archive", "batches"])
def test_each_layout_is_read_without_unpickling(folder, layout, monkeypatch):
    write(folder, layout)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    assert_reads_everything()


def test_shuffled_splits_are_disjoint_stratified_and_keep_their_labels(folder):
    write(folder, "npz")
    pairs = zip(ARRAYS["x_train"], ARRAYS["y_train"], strict=True)
    unseen = {x.tobytes(): y for x, y in pairs}
    for x, y in cifar10(20, 50, 30, part="train", seed=1):
        assert y.bincount().tolist() == [len(y) // 10] * 10
        assert [unseen.pop(image.tobytes()) for image in pixels(x)] == y.tolist()
    first, second = (cifar10(20, part="train", seed=seed)[0].x for seed in (1, 2))
    assert not torch.equal(first, second)


def test_a_short_npz_gives_the_same_splits_as_far_as_it_goes(folder):
    write(folder, "npz")
    whole = cifar10(15, 25, 60, part="train")
    short = {name: ARRAYS[name][:40] for name in ("x_train", "y_train")}
    np.savez(folder / "cifar10.npz", **ARRAYS | short)
    for part, expected in zip(cifar10(15, 25, part="train"), whole, strict=False):
        assert torch.equal(part.x, expected.x)
    with pytest.raises(ValueError, match="41 images.*cifar10.npz has 40"):
        cifar10(41, part="train")


@pytest.mark.parametrize(
    ("sizes", "part", "error", "message"),
    [
        ((10,), "validation", ValueError, "'train' or 'test'"),
        ((0.5,), "test", ValueError, "one positive integer"),
        ((30, 1), "test", ValueError, "31 images but part='test' has 30"),
        ((10,), "test", FileNotFoundError, "lacks test_batch"),
    ],
)
def test_bad_requests_are_refused(sizes, part, error, message):
    with pytest.raises(error, match=message):
        cifar10(*sizes, part=part)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (f"{FOLDER}/test_batch", BATCHES["test_batch"][:-1], "checksum"),
        (f"{FOLDER}/test_batch", bytes(200_001), "too large"),
        (ARCHIVE, archive()[:50_000], "ended before"),
        (ARCHIVE, b"<html>", "could not be opened"),
        (ARCHIVE, archive({"other": b""}), "lacks test_batch"),
        (ARCHIVE, archive({"other": bytes(600_000)}), "too large"),
        ("cifar10.npz", b"", "not a zip file"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named(folder, monkeypatch, name, content, message):
    monkeypatch.setattr(_cifar10, "_BATCH_LIMIT", 200_000)
    monkeypatch.setattr(_cifar10, "_ARCHIVE_LIMIT", 500_000)
    (folder / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"(?s){name} does not hold.*{message}"):
        cifar10(10, part="test")


def test_an_npz_of_other_values_or_of_a_vast_shape_is_refused(folder):
    np.savez(folder / "cifar10.npz", **ARRAYS | {"y_test": ARRAYS["y_test"][::-1]})
    with pytest.raises(ValueError, match="y_test: the values are damaged"):
        cifar10(10, part="test")
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**12, 32, 32, 3)}
    with (
        zipfile.ZipFile(folder / "cifar10.npz", "w") as file,
        file.open("x_test.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="does not hold CIFAR-10's x_test"):
        cifar10(10, part="test")


def test_a_download_is_cached_only_when_whole(monkeypatch, tmp_path):
    monkeypatch.delenv("RISKBOOK_DATA")
    whole = archive()
    bodies = {ARCHIVE: whole[:-1]}
    with serving(bodies) as address:
        monkeypatch.setattr(_cifar10, "_MIRROR", address)
        monkeypatch.setattr(_cifar10, "_ARCHIVE_MD5", md5(whole))
        with pytest.raises(
            OSError, match=f"(?s){ARCHIVE}.*by hand.*{address}.*MD5 hash"
        ):
            cifar10(10, part="test")
        assert not list(tmp_path.glob("cache/*/*"))
        bodies[ARCHIVE] = whole
        cifar10(10, part="test")
        bodies.clear()
        assert_reads_everything()


def test_a_download_outlasts_three_dropped_connections_and_no_more(monkeypatch):
    monkeypatch.delenv("RISKBOOK_DATA")
    monkeypatch.setenv("RISKBOOK_PROGRESS", "0")
    bodies = {ARCHIVE: archive()}
    monkeypatch.setattr(_cifar10, "_ARCHIVE_MD5", md5(bodies[ARCHIVE]))
    with serving(bodies, drops={ARCHIVE: 4 + 3}) as address:
        monkeypatch.setattr(_cifar10, "_MIRROR", address)
        with pytest.raises(OSError, match="(?s)Could not download.*Connection broken"):
            cifar10(10, part="test")
        assert_reads_everything()
