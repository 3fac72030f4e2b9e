"""A chapter's long runs, each read from the book or made again."""

import hashlib
import json
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import riskbook_lib as rb
from riskbook_lib._files import UnusableFile
from riskbook_lib.publishing import _results, _workers
from riskbook_lib.publishing._book import (
    BookError,
    require,
)
from riskbook_lib.publishing._code_digest import code_digest
from riskbook_lib.publishing._provenance import (
    Provenance,
    command_for,
    current_versions,
)
from riskbook_lib.sampling.run.status_line import StatusLine, duration, heading

if TYPE_CHECKING:
    from riskbook_lib.sampling.estimates.curve import Curve

REMADE_VARIABLE, KEPT_VARIABLE = "RISKBOOK_REMADE", "RISKBOOK_KEPT"
_Arrays = dict[str, np.ndarray]


class LongRuns:
    """The long runs of one chapter. See book/manual/writing-a-chapter.md.

    Args:
        chapter: the chapter's name, as `riskbook list` gives it.
        names: all its long runs, in the order in which it makes them.
        remake: "" to read them all from book/results/, "all" to make them all again,
            or the names of those to make, with commas between.
    """

    def __init__(self, chapter: str, names: Sequence[str], remake: str) -> None:
        for name in (chapter, *names):
            if name == "all" or not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
                raise ValueError(
                    f"{name!r} cannot name a stored result. Use lower-case letters, "
                    "digits and hyphens, and not the word 'all'."
                )
        asked = [name.strip() for name in remake.split(",") if name.strip()]
        for name in asked:
            require(name, [*names, "all"], f"{chapter} cannot remake")
        self._chapter, self._names = chapter, list(names)
        self._remade = [name for name in names if name in asked or "all" in asked]
        self._used: dict[str, Provenance] = {}
        self._folders: dict[str, Path] = {}
        self._command = command_for(chapter) if asked else ""
        out = Path("_build").absolute()
        self._out = Path(os.environ.get(REMADE_VARIABLE) or out / "results") / chapter
        self._kept = Path(os.environ.get(KEPT_VARIABLE) or out / f"{chapter}.kept")

    def curve(
        self,
        name: str,
        make_landscape: Callable[..., Any],
        *,
        data: str,
        beta_max: float,
        seed: int = 0,
        effort: float = 1.0,
        kernel: str = "auto",
        chains: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> "Curve":
        """The risk entropy of `make_landscape(**settings)`. `data` names its data."""
        if not self._is_remade(name):
            return self._stored(name)
        from riskbook_lib.sampling.run.workers import IdleWorkersWarning

        sampler = {"beta_max": float(beta_max), "effort": effort, "kernel": kernel}
        sampler |= {"chains": chains} if chains else {}
        settings = dict(settings or {})
        if clash := settings.keys() & sampler.keys():
            raise ValueError(f"Give {', '.join(clash)} directly, and not in settings.")
        with (
            self._keeping(name, make_landscape, data, settings | sampler, seed) as kept,
            _workers.chosen_executor() as executor,
            # Workers are chosen for a whole build, which a warning would fail.
            warnings.catch_warnings(action="ignore", category=IdleWorkersWarning),
        ):
            folder, blank = kept
            # A finished checkpoint returns at once, having checked the landscape.
            curve = rb.risk_entropy(
                make_landscape(**settings),
                beta_max,
                seed=seed,
                effort=effort,
                kernel=kernel,
                chains=chains,
                checkpoint=folder / "checkpoint.npz",
                executor=executor,
            )
            cost = {k: curve.info[k] for k in ("hardware", "seconds", "cpu_seconds")}
            versions = blank.versions | curve.info["versions"]
            return self._deliver(name, curve, replace(blank, versions=versions, **cost))

    def arrays(
        self,
        name: str,
        compute: Callable[..., Mapping[str, Any]],
        *,
        data: str,
        seed: int = 0,
        cases: Sequence[Mapping[str, Any]] | None = None,
        **settings: Any,
    ) -> _Arrays:
        """The dict of arrays that `compute(seed=seed, **settings)` returns.

        With `cases`, it is called once for each, with that case's keywords too, and
        the arrays are stacked. Cases are kept as they end, and spread over any workers.
        """
        if not self._is_remade(name):
            return self._stored(name)
        if cases is not None and not cases:
            raise ValueError(f"{name} has no cases. Give at least one.")
        recorded = settings | ({"cases": [dict(c) for c in cases]} if cases else {})
        calls = [{"seed": seed, **settings, **case} for case in cases or [{}]]
        with self._keeping(name, compute, data, recorded, seed) as (folder, blank):
            parts = [folder / f"case-{i}.npz" for i in range(len(calls))]
            _make_parts(compute, dict(zip(parts, calls, strict=True)), blank)
            arrays, provenance = _join(parts)
            if not cases:
                arrays = {key: array[0] for key, array in arrays.items()}
            return self._deliver(name, arrays, provenance)

    def provenance(self, name: str) -> Provenance:
        """How the result that `curve` or `arrays` gave under this name was made."""
        if name not in self._used:
            raise ValueError(f"Ask for the result {name!r} before its provenance.")
        return self._used[name]

    def _to_make(self) -> list[str]:
        return [name for name in self._remade if name not in self._used]

    def _remade_path(self, name: str) -> Path:
        return self._out / f"{name}.npz"

    def _is_remade(self, name: str) -> bool:
        require(name, self._names, f"{self._chapter} has not declared the long run")
        return name in self._remade

    def _stored(self, name: str) -> Any:
        value = _results.stored_result(self._chapter, name)
        path = _results.stored_path(self._chapter, name)
        self._used[name] = _results.read_provenance(path)
        return value

    @contextmanager
    def _keeping(
        self, name: str, function: Any, data: str, settings: dict[str, Any], seed: int
    ) -> Iterator[tuple[Path, Provenance]]:
        """The folder that keeps this run, and its provenance but for the cost."""
        from filelock import FileLock, Timeout

        identity = json.dumps([data, settings, seed], sort_keys=True, default=_for_json)
        # JSON would not tell a key 1 from "1", so the settings count with the code too.
        code = code_digest(function, sorted(settings.items()))
        folder = self._folder_for(name, identity, code)
        data, settings, seed = json.loads(identity)
        command = f"{self._command} -p remake {name}"
        date = datetime.now(UTC).date().isoformat()
        blank = Provenance(
            command, data, settings, seed, "", current_versions(), date, 0, 0
        )
        try:
            # By name, as runs with other settings would write the same result.
            lock = FileLock(self._kept / f"{name}.lock").acquire(blocking=False)
        except Timeout:
            raise BookError(
                f"Another run is making {name} in {self._kept}. Wait for it, stop it, "
                "or choose another --out."
            ) from None
        with lock, heading(self._heading(name, folder)):
            try:
                yield folder, blank
            except UnusableFile as error:
                if error.path.resolve().is_relative_to(folder.resolve()):
                    error.add_note(f"To make {name} afresh, delete {folder}")
                raise

    def _folder_for(self, name: str, identity: str, code: str) -> Path:
        """Other settings or code get another folder, so that nothing is lost."""
        stem = f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
        folder, unverified = self._kept / f"{stem}-{code[:12]}", self._kept / stem
        if name in self._used and self._folders[name] != folder:
            raise BookError(
                f"{name} has just been made with other settings or code, and one file "
                "cannot hold both. Give each run its own name or, to replace it, run "
                "the cell that makes LongRuns again."
            )
        if any(unverified.glob("*.npz")) and not folder.exists():
            raise BookError(
                f"{unverified} was kept by a release that did not record its code. "
                f"If the chapter makes {name} as it did then, rename that folder to "
                f"{folder.name} to carry on from it. Or move it away, to start afresh."
            )
        folder.mkdir(parents=True, exist_ok=True)
        self._folders[name] = folder
        return folder

    def _heading(self, name: str, folder: Path) -> str:
        place = self._remade.index(name) + 1
        text = f"{name} ({place} of {len(self._remade)}"
        stem = folder.name.rpartition("-")[0]
        if set(self._kept.glob(f"{stem}-*")) - {folder}:
            text += "; not using what other code made"
        later = [_results.stored_path(self._chapter, n) for n in self._remade[place:]]
        # Only a guide, so a stored result that cannot be read must not stop its remake.
        with suppress(OSError, ValueError):
            if seconds := sum(_results.read_provenance(p).seconds for p in later):
                text += f"; the rest last took {duration(seconds)}"
        return text + ")"

    def _deliver(self, name: str, value: Any, provenance: Provenance) -> Any:
        """Write the result and read it back, so that it is just what will be stored."""
        path = self._remade_path(name)
        _results.write(path, value, provenance)
        self._used[name] = provenance
        return _results.read(path)


def _make_parts(
    compute: Callable[..., Any], calls: dict[Path, dict[str, Any]], blank: Provenance
) -> None:
    """Fill each file that is still missing with the result of its call."""
    missing = [path for path in calls if not path.exists()]
    if not missing:
        return
    kept, total = len(calls) - len(missing), len(calls)
    began = last = time.monotonic()
    arguments = [calls[path] for path in missing]
    finished = _workers.as_they_end(partial(_costed, compute), arguments, total > 1)
    # Closing `finished` stops the workers, should a write fail.
    with closing(finished), closing(StatusLine("")) as line:
        line.show(f"{kept} of {total} cases", kept / total)
        for done, (i, (arrays, cost)) in enumerate(finished, start=kept + 1):
            # Time since the last case ended, so that these add up to the wall time.
            now = time.monotonic()
            _results.write(
                missing[i], arrays, replace(blank, seconds=now - last, **cost)
            )
            last, left = now, duration((now - began) / (done - kept) * (total - done))
            line.show(f"{done} of {total} cases, {left} left", done / total)


def _costed(
    compute: Callable[..., Any], keywords: dict[str, Any]
) -> tuple[_Arrays, dict[str, Any]]:
    from riskbook_lib.sampling.devices import describe, resolve_device

    hardware = describe(resolve_device(keywords.get("device", "cpu")))
    began = time.process_time()
    arrays = _results.storable(compute(**keywords))
    return arrays, {"hardware": hardware, "cpu_seconds": time.process_time() - began}


def _join(parts: list[Path]) -> tuple[_Arrays, Provenance]:
    values = [_results.read(path) for path in parts]
    shapes = [{key: array.shape for key, array in v.items()} for v in values]
    if odd := [shape for shape in shapes if shape != shapes[0]]:
        raise ValueError(
            f"Every case must return the same names and shapes, but one gave "
            f"{shapes[0]} and another {odd[0]}."
        )
    costs = [_results.read_provenance(path) for path in parts]
    return {key: np.stack([v[key] for v in values]) for key in values[0]}, replace(
        costs[-1],
        hardware="; ".join(sorted({cost.hardware for cost in costs})),
        seconds=sum(cost.seconds for cost in costs),
        cpu_seconds=sum(cost.cpu_seconds for cost in costs),
    )


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(
        f"A long run's settings may hold numbers, text, lists and dicts, not {value!r}."
    )
