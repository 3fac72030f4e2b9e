"""A folder that has a subfolder of images for each class."""

import os
import re
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps

from riskbook_lib.commands.measure.tables import Inputs, listed
from riskbook_lib.sampling.memory import require_memory

MOST_PIXELS = 50_000_000  # in one file
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_NOT_IMAGES = (".txt", ".md", ".csv", ".json", ".xml", ".db", ".ini", ".pdf", ".py")
_SPLIT = re.compile(
    r"(?<![a-z])(train|test|val|valid|validation|eval|dev)(ing|set)?(?![a-z])"
)


def read_folder(
    root: Path, level: int | None, side: int | None
) -> tuple[Inputs, np.ndarray, list[str]]:
    """`level` says which folder below the root names the class."""
    files: list[Path] = []
    others: list[Path] = []
    for file in _visible_files(root):
        loose = (
            len(file.parts) == 1
            and file.suffix.lower() not in Image.registered_extensions()
        )
        (others if loose or file.suffix.lower() in _NOT_IMAGES else files).append(file)
    if level is None:
        _require_one_level(root, files)
    level = level or 1
    for file in files:
        if len(file.parts) <= level:
            raise ValueError(
                f"{root / file} is in no class. {root} needs a subfolder for each "
                "class, with every image inside one."
            )
    if not files:
        raise ValueError(f"{root} needs a subfolder for each class, holding images.")
    used = {file.parts[:level] for file in files}
    for folder in root.glob("/".join(["[!.]*"] * level)):
        parts = folder.relative_to(root).parts
        if folder.is_dir() and parts not in used and not any(map(_hidden, parts)):
            raise ValueError(f"{folder} holds no images. Fill it, or remove it.")
    notes = [f"Files that are not images were left out: {listed(others, 3)}."]
    return (
        lambda rows: _read_images([root / files[row] for row in rows], side),
        np.array([file.parts[level - 1] for file in files]),
        notes if others else [],
    )


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def _visible_files(root: Path, inner: Path = Path()) -> list[Path]:
    """Relative to the root, in a fixed order, and through any links."""
    files = []
    for name in sorted(os.listdir(root / inner)):
        if not _hidden(name):
            path = inner / name
            files += _visible_files(root, path) if (root / path).is_dir() else [path]
    return files


def _require_one_level(root: Path, files: list[Path]) -> None:
    outer = sorted({file.parts[0] for file in files if file.parts[1:]})
    inner = sorted({file.parts[1] for file in files if file.parts[2:]})
    if inner[1:]:
        raise ValueError(
            f"The classes in {root} could be {listed(outer, 4)} (give --class-level "
            f"1). Or those are splits, and the classes are {listed(inner, 4)} (give "
            "--class-level 2, or one split as DATA)."
        )
    if len([name for name in outer if _SPLIT.search(name.lower())]) > 1:
        raise ValueError(
            f"The subfolders of {root} seem to be splits: {listed(outer, 4)}. Sort the "
            "images into a subfolder for each class, or give --class-level 1."
        )


def _read_images(files: list[Path], side: int | None) -> np.ndarray:
    """From 0 to 1, with colour and with opacity if any of them has it."""
    first, _ = _read(files[0], side)
    each, cpu = 64 * first[0].size, torch.device("cpu")
    things = "images of this size (see --resize)"
    require_memory(lambda n: n * each, len(files), things, cpu)
    colours, opacities = [], []
    for file in files:
        colour, opacity = _read(file, side)
        if colour.shape[1:] != first.shape[1:]:
            sizes = ["{2} x {1}".format(*image.shape) for image in (first, colour)]
            raise ValueError(
                f"{files[0]} is {sizes[0]} pixels but {file} is {sizes[1]}. Give "
                "--resize N to make them alike."
            )
        colours.append(colour)
        opacities.append(opacity)
    x, alpha = np.stack(np.broadcast_arrays(*colours)), np.stack(opacities)
    return np.concatenate([x, alpha], axis=1) if (alpha < 1).any() else x


def _read(file: Path, side: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Its colour and its opacity, each of shape (channels, height, width)."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(file, formats=_FORMATS) as opened,
        ):
            deep = _has_16_bits(opened)
            image = ImageOps.exif_transpose(opened)
        if deep:
            image = Image.fromarray(np.asarray(image, np.float32) / 65535)
        else:
            image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        pixels = np.asarray(image.resize((side, side)) if side else image, np.float32)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(
            f"{file} cannot be read as an image: {error}. Replace or remove it, or "
            "give the pixels as arrays in an .npz file."
        ) from error
    if deep:
        return pixels[None].clip(0, 1), np.ones_like(pixels[None])
    channels = pixels.transpose(2, 0, 1) / 255
    return channels[:-1], channels[-1:]


def _has_16_bits(image: ImageFile.ImageFile) -> bool:
    """Refuses an image of which Pillow would keep only a part."""
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"it has over {MOST_PIXELS:,} pixels")
    if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
        raise ValueError("it has several frames")
    if image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I"):
        return True
    if image.mode in ("I", "F"):
        raise ValueError("its pixels have no fixed range")
    stored = str([tile[3] for tile in image.tile])  # as RGB;16B, or a PPM's maximum
    if re.search(r";16[BLN]|^\[\('RGB', (?!255\))\d{3,}\)", stored):
        raise ValueError("16-bit images are read only if they are grey and opaque")
    return False
