"""CIFAR-10, from the user's folder or a download."""

import hashlib
import pickletools
import tarfile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from riskbook_lib.networks.data import _files, _splits
from riskbook_lib.networks.data._download import download
from riskbook_lib.networks.data._splits import Split

_MEANS, _DEVIATIONS = [0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616]
_FOLDER, _ARCHIVE, _NPZ = "cifar-10-batches-py", "cifar-10-python.tar.gz", "cifar10.npz"
_LAYOUTS = f"{_FOLDER}/, {_ARCHIVE} or {_NPZ}"
_MIRROR = "https://www.cs.toronto.edu/~kriz/"
_ARCHIVE_MD5 = "c58f30108f718f92721af3b95e74349a"
_BATCH_LIMIT, _ARCHIVE_LIMIT = 35_000_000, 200_000_000  # bytes

_Arrays = tuple[np.ndarray, np.ndarray]  # pixels (n, 3, 32, 32) and labels


class _Part(NamedTuple):
    size: int
    md5s: dict[str, str]  # of the original files
    # An .npz may hold just so many images. These are drawn on first, and checksummed.
    head: int
    x_crc32: int
    y_crc32: int


_PARTS = {
    "train": _Part(
        50_000,
        {
            "data_batch_1": "c99cafc152244af753f735de768cd75f",
            "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
            "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
            "data_batch_4": "634d18415352ddfa80567beed471001a",
            "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
        },
        5_000,
        0x922A1B83,
        0x200691CF,
    ),
    "test": _Part(
        10_000,
        {"test_batch": "40351d587109b95175f43aff81a1287e"},
        10_000,
        0xAF4814F5,
        0xBADA58C9,
    ),
}


def cifar10(*sizes: int, part: str, seed: int = 0, shuffle: bool = True) -> list[Split]:
    """One split of CIFAR-10's "train" or "test" part for each size, all disjoint.

    They are stratified by class and shuffled, or with `shuffle=False` are consecutive
    images in the original order. The images come from the folder in RISKBOOK_DATA if
    that is set, or else from a download.
    """
    if part not in _PARTS:
        raise ValueError(f"part must be 'train' or 'test', not {part!r}.")
    _splits.check_request(sizes, seed)
    _splits.check_total(sizes, _PARTS[part].size, f"part={part!r}")
    root = _files.users_folder("CIFAR-10", _LAYOUTS) or _cached_download()
    images, labels = _read_folder(root, part)
    remedy = f", or put {_ARCHIVE} beside it"
    _splits.check_total(sizes, len(labels), f"x_{part} in {root / _NPZ}", remedy)
    if shuffle:
        chosen = _shuffled(labels, _PARTS[part].head, sizes, seed)
    else:
        chosen = _splits.stretches(np.arange(len(labels)), sizes)
    return [
        _splits.standardised(images[rows], labels[rows], _MEANS, _DEVIATIONS)
        for rows in chosen
    ]


def _shuffled(
    labels: np.ndarray, head: int, sizes: tuple[int, ...], seed: int
) -> list[np.ndarray]:
    """Rows for each split, which are the same whether or not the tail is present."""
    first, later, mixer = np.random.default_rng(seed).spawn(3)
    order = np.append(
        _splits.interleave_classes(labels[:head], first),
        head + _splits.interleave_classes(labels[head:], later),
    )
    return [mixer.permutation(rows) for rows in _splits.stretches(order, sizes)]


def _read_folder(root: Path, part_name: str) -> _Arrays:
    part = _PARTS[part_name]
    md5s = part.md5s
    missing = [name for name in md5s if not (root / _FOLDER / name).is_file()]
    if not missing:
        batches = [_read_file(root / _FOLDER / name, md5) for name, md5 in md5s.items()]
    elif (root / _ARCHIVE).is_file():
        batches = _read_archive(root / _ARCHIVE, md5s)
    elif (root / _NPZ).is_file():
        return _read_npz(root / _NPZ, part_name)
    else:
        raise FileNotFoundError(
            f"{root} has no {_ARCHIVE} or {_NPZ}, and its {_FOLDER}/ lacks "
            f"{', '.join(missing)}. Add one of them, or unset RISKBOOK_DATA to "
            "download CIFAR-10."
        )
    images, labels = map(np.concatenate, zip(*batches, strict=True))
    # The files have passed their checksums, so this checks how they were parsed.
    with _files.blaming(root, "CIFAR-10 in a form that can be read"):
        _files.check_values(images[: part.head].transpose(0, 2, 3, 1), part.x_crc32)
        _files.check_values(labels[: part.head], part.y_crc32)
    return images, labels


def _read_file(file: Path, md5: str) -> _Arrays:
    with _files.blaming(file, "a batch of CIFAR-10"), file.open("rb") as stream:
        return _read_batch(stream, md5)


def _read_archive(file: Path, md5s: dict[str, str]) -> list[_Arrays]:
    found, unpacked = {}, 0
    with _files.blaming(file, "CIFAR-10"), tarfile.open(file, "r:*") as archive:
        for member in archive:
            unpacked += tarfile.BLOCKSIZE + member.size
            _files.check_size(unpacked, _ARCHIVE_LIMIT)
            name = member.name.rpartition("/")[2]
            if name in md5s and member.isfile():
                stream = archive.extractfile(member)
                assert stream is not None
                found[name] = _read_batch(stream, md5s[name])
        if missing := [name for name in md5s if name not in found]:
            raise ValueError(f"it lacks {', '.join(missing)}")
    return [found[name] for name in md5s]


def _read_batch(stream: IO[bytes], md5: str) -> _Arrays:
    """The contents of one of the original pickles, which is parsed and never run."""
    content = _files.read_at_most(stream, _BATCH_LIMIT)
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
        raise ValueError("a batch fails its checksum")
    literals = [
        value
        for opcode, value, _ in pickletools.genops(content)
        if opcode.name in ("BININT1", "SHORT_BINSTRING", "BINSTRING")
    ]
    # The pixels are the longest string, and the labels follow their key.
    longest = max((text for text in literals if isinstance(text, str)), key=len)
    pixels = np.frombuffer(longest.encode("latin-1"), np.uint8).reshape(-1, 3, 32, 32)
    start = literals.index("labels") + 1
    return pixels, np.array(literals[start : start + len(pixels)], np.uint8)


def _read_npz(file: Path, name: str) -> _Arrays:
    part = _PARTS[name]
    with _files.blaming(file, f"CIFAR-10's x_{name}"):
        shapes = {(count, 32, 32, 3) for count in (part.size, part.head)}
        images = _files.read_npz(file, f"x_{name}", sorted(shapes))
        _files.check_values(images[: part.head], part.x_crc32)
    with _files.blaming(file, f"CIFAR-10's y_{name}"):
        # Keras keeps its labels in a column.
        columns = [(len(images),), (len(images), 1)]
        labels = _files.read_npz(file, f"y_{name}", columns).ravel()
        _files.check_values(labels[: part.head], part.y_crc32)
    return images.transpose(0, 3, 1, 2), labels


def _cached_download() -> Path:
    root = _files.cache_folder()
    download(root / _ARCHIVE, [_MIRROR], _ARCHIVE_MD5, _ARCHIVE_LIMIT)
    return root
