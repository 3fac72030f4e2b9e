"""The DATA of `riskbook measure`: read, split in two, and scaled."""

import zipfile
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.npyio import NpzFile
from torch import nn

from riskbook_lib.commands.measure.images import read_folder
from riskbook_lib.commands.measure.tables import DAMAGE, Inputs, listed, read_table
from riskbook_lib.networks import data as builtin
from riskbook_lib.networks.landscape import NetworkLandscape
from riskbook_lib.networks.model.prior import Prior

MOST_NPZ_BYTES = 2**31  # unpacked
_SCORED = 500
_FEWEST_FOR_SCALE, _MOST_FOR_SCALE = 10, 500
_BUILT_IN = ("mnist", "mnist-full", "cifar10")
_PAIRS = (("x", "y"), ("x_train", "y_train"), ("images", "labels"))


class Examples(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Data(NamedTuple):
    name: str
    scored: Examples
    held_out: Examples | None
    notes: list[str]  # each choice that was made in reading it


def load_data(options: Namespace, models: Iterable[tuple[nn.Module, Prior]]) -> Data:
    path, regression = Path(options.data), options.loss == "squared-error"
    if regression and (options.data in _BUILT_IN or path.is_dir()):
        raise ValueError(
            f"{options.data} has classes, and squared error needs numbers as targets. "
            "Give a table or an .npz file, or another --loss."
        )
    if options.data in _BUILT_IN:
        return _built_in(options)
    if not path.exists():
        raise ValueError(
            f"{path} does not exist. DATA is a table, an .npz file, a folder of "
            f"images, or one of: {', '.join(_BUILT_IN)}."
        )
    if path.is_dir():
        inputs, labels, notes = read_folder(path, options.class_level, options.resize)
        per = "channel"
    elif path.suffix.lower() == ".npz":
        inputs, labels, notes, per = _read_npz(path, regression)
    else:
        inputs, labels, notes = read_table(path, options)
        per = "column"
    notes.insert(0, f"Examples were drawn at random from {len(labels):,}.")

    standardise = bool(per) and not options.raw
    # The bound needs inputs that were scaled without sight of the scored examples.
    blind = standardise and options.loss == "zero-one"
    scored, used = _sizes(len(labels), options, blind)
    order = np.random.default_rng(options.seed).permutation(len(labels))
    x = inputs(order[: max(used, scored + _MOST_FOR_SCALE * blind)])
    if standardise:
        sample = x[scored:][:_MOST_FOR_SCALE] if blind else x[:scored]
        x, which = _standardised(x[:used], sample), "unscored" if blind else "scored"
        notes.append(
            f"Each {per} was standardised, using {len(sample):,} {which} examples."
        )
    else:
        notes.append(
            "Pixels run from 0 to 1." if per == "channel" else "Inputs are as given."
        )
    if regression:
        y = _scaled_targets(labels[order[:used]], scored, options.raw, notes)
    else:
        outputs = (_classes_scored(*each, x[:scored]) for each in models)
        y = _numbered(labels, per == "column", outputs, notes)[order[:used]]
    held_out = Examples(x[scored:], y[scored:]) if used > scored else None
    return Data(path.resolve().name, Examples(x[:scored], y[:scored]), held_out, notes)


def _built_in(options: Namespace) -> Data:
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
    first, *rest = (Examples(x.numpy(), y.numpy()) for x, y in splits)
    notes = ["Pixels were standardised."]
    return Data(options.data, first, rest[0] if rest else None, notes)


def _sizes(count: int, options: Namespace, blind: bool) -> tuple[int, int]:
    """How many examples are scored, and how many are scored or held out."""
    scored, held_out = options.scored, options.held_out
    reserved = min(max(count // 3, 1), _FEWEST_FOR_SCALE) if blind else 0
    if scored is None:
        spare = count // 3 if held_out is None else held_out
        scored = max(min(count - max(spare, reserved), _SCORED), 1)
    if held_out is None:
        held_out = max(min(count - scored, scored, _SCORED), 0)
    if scored + held_out > count:
        raise ValueError(
            f"{options.data} has {count:,} examples, too few to score {scored:,} and "
            f"hold out {held_out:,}. Lower --scored or --held-out."
        )
    if scored + reserved > count:
        raise ValueError(
            "The bound needs inputs that are scaled by examples that are not scored. "
            f"Give --scored {count - reserved} or less, or scale them by known "
            "constants and give --raw."
        )
    return scored, scored + held_out


def _standardised(x: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Each column or channel, by its mean and standard deviation in the sample."""
    axes = (0, *range(2, x.ndim))
    mean = sample.mean(axes, float, keepdims=True)
    sd = sample.std(axes, float, keepdims=True)
    return ((x - mean) / np.where(sd > 1e-7 * abs(mean), sd, 1)).astype(
        np.result_type(x, np.float32)
    )


def _scaled_targets(
    targets: np.ndarray, scored: int, raw: bool, notes: list[str]
) -> np.ndarray:
    targets = targets.astype(float).reshape(len(targets), -1)
    if raw:
        notes.append("The targets are as given.")
        return targets
    mean, sd = targets[:scored].mean(0), targets[:scored].std(0)
    if not np.ptp(targets[:scored], axis=0).all():
        raise ValueError(
            "A target is the same for every scored example. In a table, choose its "
            "column with --label."
        )
    was = (f"mean {m:.4g} and sd {s:.4g}" for m, s in zip(mean, sd, strict=True))
    notes.append(f"The targets were standardised, from {listed(was)}.")
    return (targets - mean) / sd


def _numbered(
    labels: np.ndarray, shift: bool, outputs: Iterable[int | None], notes: list[str]
) -> np.ndarray:
    """The labels as class numbers. `shift` admits labels from 1, and ±1."""
    classes, numbers = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"Every example has the label {classes[0]}. A classifier needs two classes."
        )
    if labels.dtype.kind in "biuf":
        if (classes != classes.astype(float).round()).any():
            raise ValueError(
                "The labels must be whole numbers or names, but they run from "
                f"{classes[0]:g} to {classes[-1]:g} with fractions. In a table, choose "
                "their column with --label. For regression, give --loss squared-error."
            )
        classes, count = classes.astype(int), len(classes)
        if classes.tolist() == list(range(count)):
            return labels
        usual = shift and classes.tolist() in ([-1, 1], list(range(1, count + 1)))
        if not usual and count not in outputs:
            notes.append(
                f"The {count} classes keep their numbers: {listed(classes, 20)}."
            )
            return labels
    names = (f"{n} = {name}" for n, name in enumerate(classes.astype(str)))
    notes.append(f"The classes are {listed(names, 20)}.")
    return numbers


def _classes_scored(model: nn.Module, prior: Prior, x: np.ndarray) -> int | None:
    # The model's real landscape will report any fault.
    with suppress(ValueError, TypeError):
        trial = NetworkLandscape(
            model, x[:8], np.zeros(len(x[:8])), prior=prior, device="cpu"
        )
        return trial.target.scorer.output_shape[0]
    return None


def _read_npz(
    path: Path, regression: bool
) -> tuple[Inputs, np.ndarray, list[str], str]:
    """The last of these is "channel" for images, and is otherwise empty."""
    try:
        with zipfile.ZipFile(path) as packed:
            if any(each.file_size > MOST_NPZ_BYTES for each in packed.infolist()):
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
            x, y = (np.asarray(archive[names[name]]) for name in pair)
    except DAMAGE as error:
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
    notes = [f"The arrays used are {pair[0]} and {pair[1]}."]
    if x.dtype != np.uint8 or x.ndim not in (3, 4):
        return lambda rows: x[rows], y, notes, ""
    return lambda rows: _channels_first(x[rows]) / np.float32(255), y, notes, "channel"


def _channels_first(images: np.ndarray) -> np.ndarray:
    if images.ndim == 3:
        return images[:, None]
    last = images.shape[3] in (1, 3, 4) and images.shape[1] not in (1, 3, 4)
    return images.transpose(0, 3, 1, 2) if last else images
