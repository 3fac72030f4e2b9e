"""The DATA of `riskbook measure`: read, split in two, and scaled."""

import argparse
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from torch import nn

from riskbook_lib.commands.measure.images import list_images, read_images
from riskbook_lib.commands.measure.tables import listed, read_csv
from riskbook_lib.networks import data as builtin
from riskbook_lib.networks.model.checks import TRIAL, as_input, private_copy
from riskbook_lib.networks.model.inputs import read_examples
from riskbook_lib.networks.model.prior import Prior
from riskbook_lib.networks.model.scoring import Examples

MOST_NPZ_BYTES = 2**31  # unpacked
_SCORED = 500
_BUILT_IN = ("mnist", "mnist-full", "cifar10")
_PAIRS = (("x", "y"), ("x_train", "y_train"), ("images", "labels"))


class Data(NamedTuple):
    name: str
    scored: Examples
    held_out: Examples | None
    notes: list[str]  # each choice that was made in reading it


def load_data(options: argparse.Namespace, models: Sequence[nn.Module]) -> Data:
    path, regression = Path(options.data), options.loss == "squared-error"
    if regression and (options.data in _BUILT_IN or path.is_dir()):
        raise ValueError(
            f"{options.data} has classes, and squared error needs numbers as targets. "
            "Give a CSV or .npz file, or another --loss."
        )
    if options.data in _BUILT_IN:
        return _built_in(options)
    if not path.exists():
        raise ValueError(
            f"{path} does not exist. DATA is a .npz or CSV file, a folder of images, "
            f"or one of: {', '.join(_BUILT_IN)}."
        )
    notes: list[str] = []
    if path.is_dir():
        files, labels = list_images(path)
        rows, scored = _choose(len(files), options)
        inputs = read_images([files[row] for row in rows], options.resize)
        per = "channel"
    else:
        if path.suffix.lower() == ".npz":
            inputs, labels, notes = _read_npz(path, regression)
            images = inputs.dtype == np.uint8 and inputs.ndim in (3, 4)
            per = "channel" if images else ""
        else:
            inputs, labels, notes = read_csv(
                path,
                options.label,
                options.decimal,
                options.drop,
                options.skip_incomplete,
                regression,
            )
            per = "column"
        rows, scored = _choose(len(inputs), options)
        inputs = inputs[rows]
    x, _ = read_examples(inputs, rows)
    if per == "channel":
        x = _channels_first(x) / 255
    if per and not options.raw:
        x = _standardised(x.double() if per == "column" else x, scored)
        notes.append(f"Each {per} was standardised, using the scored examples.")
    else:
        notes.append(
            "Pixels run from 0 to 1." if per == "channel" else "Inputs are as given."
        )
    if regression:
        targets, numbering = _scaled_targets(labels[rows], scored, options.raw)
    else:
        numbers, numbering = _number(labels, per == "column", models, x[:TRIAL])
        targets = numbers[rows]
    x, y = read_examples(x, targets)
    held_out = Examples(x[scored:], y[scored:]) if len(x) > scored else None
    notes.insert(0, f"Examples were drawn at random from {len(labels):,}.")
    name = path.resolve().name
    return Data(name, Examples(x[:scored], y[:scored]), held_out, notes + numbering)


def _built_in(options: argparse.Namespace) -> Data:
    scored = options.scored or _SCORED
    held_out = min(scored, _SCORED) if options.held_out is None else options.held_out
    sizes = [scored, held_out] if held_out else [scored]
    if options.raw:
        raise ValueError(f"{options.data} comes standardised. Leave out --raw.")
    if options.data == "cifar10":
        splits = builtin.cifar10(*sizes, part="train", seed=options.seed)
    else:
        source = "builtin" if options.data == "mnist" else "full"
        splits = builtin.mnist(*sizes, source=source, seed=options.seed)
    first, *rest = (Examples(*split) for split in splits)
    notes = ["Pixels were standardised."]
    return Data(options.data, first, rest[0] if rest else None, notes)


def _choose(count: int, options: argparse.Namespace) -> tuple[np.ndarray, int]:
    """The rows to use, and how many of them, from the first, are scored."""
    scored, held_out = options.scored, options.held_out
    if scored is None:
        spare = count // 3 if held_out is None else held_out
        scored = max(min(count - spare, _SCORED), 1)
    if held_out is None:
        held_out = max(min(count - scored, scored, _SCORED), 0)
    if scored + held_out > count:
        raise ValueError(
            f"{options.data} has {count:,} examples, too few to score {scored:,} and "
            f"hold out {held_out:,}. Lower --scored or --held-out."
        )
    order = np.random.default_rng(options.seed).permutation(count)
    return order[: scored + held_out], scored


def _scaled_targets(
    targets: np.ndarray, scored: int, raw: bool
) -> tuple[np.ndarray, list[str]]:
    targets = targets.astype(float).reshape(len(targets), -1)
    if raw:
        return targets, ["The targets are as given."]
    mean, sd = targets[:scored].mean(0), targets[:scored].std(0)
    if not np.ptp(targets[:scored], axis=0).all():
        raise ValueError(
            "A target is the same for every scored example. In a CSV, choose its "
            "column with --label."
        )
    was = (f"mean {m:.4g} and sd {s:.4g}" for m, s in zip(mean, sd, strict=True))
    return (targets - mean) / sd, [
        f"The targets were standardised, from {listed(was)}."
    ]


def _number(
    labels: np.ndarray, shift: bool, models: Sequence[nn.Module], trial: torch.Tensor
) -> tuple[np.ndarray, list[str]]:
    """The labels as class numbers. `shift` admits labels from 1, and ±1."""
    classes, numbers = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"Every example has the label {classes[0]}. A classifier needs two classes."
        )
    if labels.dtype.kind not in "US":
        if (classes != classes.astype(float).round()).any():
            raise ValueError(
                "The labels must be whole numbers or names, but they run from "
                f"{classes[0]:g} to {classes[-1]:g} with fractions. In a CSV, choose "
                "their column with --label. For regression, give --loss squared-error."
            )
        classes, count = classes.astype(int), len(classes)
        if classes.tolist() == list(range(count)):
            return labels, []
        usual = shift and classes.tolist() in ([-1, 1], list(range(1, count + 1)))
        if not usual and count not in (_classes_scored(m, trial) for m in models):
            kept = listed(classes, 20)
            return labels, [f"The {count} classes keep their numbers: {kept}."]
    names = (f"{n} = {name}" for n, name in enumerate(classes.astype(str)))
    return numbers, [f"The classes are {listed(names, 20)}."]


@torch.no_grad()
def _classes_scored(model: nn.Module, trial: torch.Tensor) -> int | None:
    with suppress(ValueError, TypeError):  # which the model's landscape will report
        model = private_copy(model, trial, Prior())
        return max(model(as_input(model, trial))[0].numel(), 2)  # one logit scores two
    return None


def _channels_first(images: torch.Tensor) -> torch.Tensor:
    if images.ndim == 3:
        return images[:, None]
    last = images.shape[3] in (1, 3, 4) and images.shape[1] not in (1, 3, 4)
    return images.permute(0, 3, 1, 2).contiguous() if last else images


def _standardised(x: torch.Tensor, scored: int) -> torch.Tensor:
    axes = [0, *range(2, x.ndim)]
    sd, mean = torch.std_mean(x[:scored], axes, correction=0, keepdim=True)
    return (x - mean) / torch.where(sd > 1e-7 * mean.abs(), sd, 1)


def _read_npz(path: Path, regression: bool) -> tuple[np.ndarray, np.ndarray, list[str]]:
    try:
        with zipfile.ZipFile(path) as packed:
            if max(each.file_size for each in packed.infolist()) > MOST_NPZ_BYTES:
                raise ValueError(
                    f"an array unpacks to over {MOST_NPZ_BYTES / 2**30:g} GiB. Save "
                    "fewer examples"
                )
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            names = {name.lower(): name for name in archive}
            pair = next((p for p in _PAIRS if names.keys() >= set(p)), None)
            if pair is None:
                raise ValueError(
                    "it needs arrays named x and y, x_train and y_train, or images "
                    f"and labels, but has: {', '.join(names) or 'none'}"
                )
            x, y = (archive[names[name]] for name in pair)
    except (
        ValueError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"{path} cannot be read: {str(error).rstrip('.')}.") from error
    if x.ndim == 0 or x.size == 0:
        raise ValueError(f"{path} holds no examples.")
    if y.shape[:1] != x.shape[:1] or not (y.size == len(x) or (regression and y.size)):
        raise ValueError(
            f"{path} has {len(x):,} examples, so it needs as many labels, but "
            f"{pair[1]} has shape {y.shape}."
        )
    allowed = "biuf", "biuf" if regression else "biufUS"
    for name, values, kinds in zip(pair, (x, y), allowed, strict=True):
        if values.dtype.kind not in kinds:
            raise ValueError(f"In {path}, {name} holds {values.dtype}, not numbers.")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            row = np.isfinite(values).reshape(len(x), -1).all(1).argmin()
            raise ValueError(
                f"In {path}, {name}[{row}] holds NaN or infinity. Remove or fill it."
            )
    y = y if regression else y.ravel()
    return x, y, [f"The arrays used are {pair[0]} and {pair[1]}."]
