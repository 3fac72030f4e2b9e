"""Examples as people keep them, turned into tensors."""

from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from riskbook_lib.networks.model.examples import Examples, Parts, joined
from riskbook_lib.sampling.memory import require_memory

_STREAM_EXAMPLES, _STREAM_BYTES = 100_000, 10**9  # the most, unless it has a length
_CPU = torch.device("cpu")


def read_sets(x: Any, y: Any, holdout: Any) -> dict[str, Examples]:
    """The scoring and any held-out examples, by their names in messages."""
    sets = {"": read_examples(x, y)}
    if holdout is None:
        return sets
    if isinstance(holdout, Dataset | DataLoader | Mapping):
        holdout = holdout, None
    if not isinstance(holdout, tuple | list) or len(holdout) != 2:
        raise ValueError(
            'holdout must be a pair (x, y), a dict with "labels", a Dataset or a '
            "DataLoader."
        )
    sets["held-out "] = read_examples(holdout[0], holdout[1], "held-out ")
    first, other = (
        set(x) - {"labels"} if isinstance(x, dict) else "one tensor"
        for x, _ in sets.values()
    )
    if first != other:
        raise ValueError(f"x holds {first}, but held-out x {other}. Make them alike.")
    return sets


def read_examples(x: Any, y: Any, which: str = "") -> Examples:
    """Finite tensors of one length. `which` names the set in messages.

    Several inputs come back as a dict, by name or by place, with any "labels" in it.
    """
    if y is not None and (isinstance(x, Dataset | DataLoader) or _has_labels(x)):
        raise TypeError(
            f"The {which}{type(x).__name__} brings its own targets. Leave y out."
        )
    if isinstance(x, Dataset | DataLoader):
        parts, y = _gather(x, which)
    elif y is None and not _has_labels(x):
        raise TypeError(
            f"{which}y is missing. Give the targets, or pass as x a dict with "
            '"labels", or a Dataset or DataLoader of such dicts or of (input, target) '
            "pairs."
        )
    else:
        parts, y = _tensors(x, y, which, in_places=None)
    _require_room(len(y), parts, which)
    for name, values in (
        {input_name(k): v for k, v in parts.items()} | {"y": y}
    ).items():
        faulty = ~values.isfinite().reshape(len(values), -1).all(1)
        if faulty.any():
            raise ValueError(
                f"{which}{name} holds NaN or infinity, first in example "
                f"{int(faulty.nonzero()[0])}. Remove or fill them."
            )
    return Examples(parts.get(None, parts), y)


def _has_labels(x: Any) -> bool:
    return isinstance(x, Mapping) and "labels" in x


def input_name(key: Any) -> str:
    return "x" if key is None else f"x[{key!r}]"


def _tensors(
    x: Any, y: Any, which: str, in_places: bool | None
) -> tuple[Parts, Tensor]:
    """A lone input has the key None. `in_places` says what a sequence is, if known."""
    y = _as_tensor(x["labels"] if y is None and _has_labels(x) else y, f"{which}y")
    if isinstance(x, tuple | list) and all(getattr(p, "ndim", 0) for p in x):
        if in_places is None:  # one array for each label is a list of examples
            in_places = len(x) != len(y) and any(len(p) == len(y) for p in x)
        x = dict(enumerate(x)) if in_places else x
    given = x if isinstance(x, Mapping) else {None: x}
    parts = {key: _as_tensor(given[key], which + input_name(key)) for key in given}
    if not parts.keys() - {"labels"}:
        raise ValueError(f"{which}x holds no inputs.")
    for key, part in parts.items():
        if len(part) != len(y):
            raise ValueError(
                f"{which}{input_name(key)} has {len(part)} examples but y has {len(y)}."
            )
    return parts, y


def _require_room(count: int, parts: Parts, which: str) -> None:
    # A copy, and its checks.
    per_example = sum(
        2 * x[0].numel() * max(x.element_size(), 4) for x in parts.values()
    )
    device = next(iter(parts.values())).device
    require_memory(lambda n: n * per_example, count, f"{which}examples", device)


def _as_tensor(values: Any, name: str) -> Tensor:
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            if array.dtype.kind == "O" and array.ndim:  # a table of mixed columns
                array = array.astype(float)
            if array.dtype.kind not in "biuf":
                raise ValueError(f"it holds {type(array.flat[0]).__name__}")
        except (ValueError, TypeError, RuntimeError, IndexError) as error:
            raise TypeError(
                f"{name} must be a tensor or an array of numbers, with every example "
                f"the same shape, but {error}. Number any text labels from 0."
            ) from error
        if array.ndim and len(array):
            per_example = array.nbytes / len(array)
            require_memory(lambda n: 3 * n * per_example, len(array), "examples", _CPU)
        # torch has few operations on unsigned types wider than a byte.
        wide = array.dtype.kind == "u" and array.itemsize > 1
        dtype = np.int64 if wide else array.dtype.newbyteorder("=")
        values = torch.from_numpy(np.array(array, dtype, order="C"))
    if values.layout != torch.strided or values.is_complex():
        raise TypeError(f"{name} must be a dense tensor of real numbers.")
    if values.ndim == 0 or values.numel() == 0:
        raise ValueError(f"{name} holds no examples.")
    return values.detach()


def _gather(source: Dataset[Any] | DataLoader[Any], which: str) -> tuple[Parts, Tensor]:
    """One pass over the source, in the order that it gives."""
    loader = source if isinstance(source, DataLoader) else DataLoader(source, 64)
    count, length, size = None, 0, 0
    with suppress(TypeError):  # a stream has no length
        length = len(loader)
        count = len(loader.sampler) if isinstance(loader.sampler, Sized) else None
    name, seen = f"{which}{type(source).__name__}", 0
    batches: list[Parts] = []
    targets: list[Tensor] = []
    # torch's own collation makes a list only of an example's several inputs.
    in_places: bool | None = loader.collate_fn is default_collate or None
    for batch in _batches(loader, name):
        if _has_labels(batch):
            batch = batch, None
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise TypeError(
                f'The {name} must give (input, target) pairs, or dicts with "labels".'
            )
        x = dict(enumerate(batch[:-1])) if batch[2:] else batch[0]
        parts, y = _tensors(x, batch[-1], which, in_places)
        in_places = 0 in parts
        if seen.bit_length() < (seen + len(y)).bit_length():
            _require_room(count or 2 * (seen + len(y)), parts, which)
        batches.append(parts)
        targets.append(y)
        first, last = (
            {input_name(k): tuple(v.shape[1:]) for k, v in batches[i].items()}
            | {"y": tuple(targets[i].shape[1:])}
            for i in (0, -1)
        )
        if first != last:
            raise ValueError(
                f"The {name} gives examples of shapes {first} and {last}. Pad or "
                "resize them to one shape."
            )
        seen, size = seen + len(y), size + sum(p.nbytes for p in parts.values())
        # A stream's own length may be a little off, or far off if it never ends.
        if len(batches) > 2 * length and (
            seen > _STREAM_EXAMPLES or size > _STREAM_BYTES
        ):
            raise ValueError(
                f"The {name} may be endless. One of unknown length can give at most "
                f"{_STREAM_EXAMPLES:,} examples and {_STREAM_BYTES / 1e9:g} GB. Give "
                "it a __len__, or take a fixed set, as itertools.islice does."
            )
    if not batches:
        raise ValueError(f"The {name} holds no examples.")
    return joined(batches), torch.cat(targets)


def _batches(loader: DataLoader[Any], name: str) -> Iterator[Any]:
    try:
        with _generators_restored(loader):
            yield from loader
    except (TypeError, RuntimeError) as error:
        raise ValueError(
            f"The {name} could not be read into batches. Each item must be an (input, "
            "target) pair of tensors, arrays or numbers, all of one shape; images "
            f"need a transform such as ToTensor. torch says: {error}"
        ) from error


@contextmanager
def _generators_restored(loader: DataLoader[Any]) -> Iterator[None]:
    """A loader with a generator of its own must shuffle later as it would have."""
    owners = loader, loader.sampler, getattr(loader.batch_sampler, "sampler", None)
    found = (getattr(owner, "generator", None) for owner in owners)
    states = [(g, g.get_state()) for g in found if isinstance(g, torch.Generator)]
    try:
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)
