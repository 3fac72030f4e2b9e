"""Share a data set out among disjoint splits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch


class Split(NamedTuple):
    """Standardised float32 images (n, channels, height, width) and int64 labels."""

    x: torch.Tensor
    y: torch.Tensor


def check_request(sizes: Sequence[int], seed: int) -> None:
    if not sizes or not all(_is_integer(size) and size > 0 for size in sizes):
        raise ValueError(f"Give one positive integer for each split, not {sizes}.")
    if not _is_integer(seed) or seed < 0:
        raise ValueError(f"seed must be a non-negative integer, not {seed!r}.")


def _is_integer(value: object) -> bool:
    return np.issubdtype(type(value), np.integer)


def check_total(sizes: Sequence[int], most: int, holder: str, remedy: str = "") -> None:
    if sum(sizes) > most:
        raise ValueError(
            f"The splits need {sum(sizes):,} images but {holder} has {most:,}. "
            f"Ask for fewer{remedy}."
        )


def interleave_classes(
    labels: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """A random order with each class evenly spaced, so every stretch is stratified."""
    position = np.empty(len(labels))
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        ranks = generator.permutation(count) + generator.random()
        position[labels == label] = ranks / count
    return np.argsort(position, kind="stable")


def stretches(order: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    return np.split(order, np.cumsum(sizes))[:-1]


def standardised(
    pixels: np.ndarray,
    labels: np.ndarray,
    means: Sequence[float],
    sds: Sequence[float],
) -> Split:
    """From pixels (n, channels, height, width) that run from 0 to 255."""
    mean, sd = torch.tensor([means, sds])[:, :, None, None]
    x = torch.from_numpy(pixels.astype(np.float32, order="C"))
    return Split(x.div_(255).sub_(mean).div_(sd), torch.tensor(labels).long())
