"""A run's progress on disk, described in book/manual/file-formats.md."""

import copy
import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from riskbook_lib._files import Format, UnusableFile, remove_drafts
from riskbook_lib.sampling import forbidden
from riskbook_lib.sampling.estimates import storage
from riskbook_lib.sampling.run.migration import migrated
from riskbook_lib.sampling.run.plan import Plan, Settings
from riskbook_lib.sampling.run.population import Snapshot
from riskbook_lib.sampling.run.stages import Stage
from riskbook_lib.sampling.target import Target

_START_AFRESH = "name another file to start afresh. This one is unchanged."
_FORMAT = Format(
    "riskbook-checkpoint",
    version=3,
    noun="checkpoint",
    remedy=f"Restore it, or {_START_AFRESH}",
    most_gigabytes=16,
    compressed=False,  # weights hardly compress, and trying is slow
)
_PROBE_TOLERANCE = 3e-6  # float32's rounding, which varies with processor and threads
_WORK_PER_WRITE = 10  # in multiples of the time that the last write took


@dataclass
class Run:
    """What a run has to show so far, over all its restarts."""

    plan: Plan
    sampler: str
    reason: str  # for choosing it
    stages: list[Stage] = field(default_factory=list)
    draws: np.ndarray | None = None  # whitened, as (chains, draws, dim)
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    hardware: set[str] = field(default_factory=set)
    versions: dict[str, str] = field(default_factory=dict)
    path: dict[str, list[str]] = field(default_factory=dict)  # each part's verdicts


class Checkpoint:
    """The file of one run, which refuses any other. With no path, it keeps nothing."""

    def __init__(
        self,
        path: str | PathLike[str] | None,
        target: Target,
        arguments: dict[str, Any],
        settings: Settings,
    ) -> None:
        self._due = 0.0
        self._snapshots: list[Snapshot] = []
        self._cooled: list[Snapshot] = []  # the populations as they turned to heat
        self._grows = "beta_max" in arguments
        self._path = None if path is None else _checked(path)
        if self._path:
            self._identity = _identity(target, arguments, settings)
            self._probe = np.array(target.probe())

    def read(self) -> Run | None:
        """The run so far, if it has begun."""
        if not (self._path and self._path.exists()):
            return None
        identity, probe, run = _FORMAT.read(self._path, self._parse)
        reached = max(stage.beta for stage in run.stages)
        if self._grows and self._identity.get("beta_max", 0) >= reached:
            identity.pop("beta_max", None)
        self._require_same_run(self._path, identity, probe)
        return run

    def take_snapshots(self) -> list[Snapshot]:
        """Hand over the populations as they were left; none if the run is new."""
        snapshots, self._snapshots = self._snapshots, []
        return snapshots

    def set_aside(self, snapshots: Callable[[], list[Snapshot]]) -> None:
        """Keep the cooled populations, from which a later call may cool further."""
        if self._path:
            self._cooled = copy.deepcopy(snapshots())

    def take_back(self, snapshots: Callable[[], list[Snapshot]]) -> list[Snapshot]:
        """Any that were set aside, with the random numbers that heating has left."""
        cooled, self._cooled = self._cooled, []
        pairs = zip(cooled, snapshots() if cooled else [], strict=True)
        return [old | {"generator": new["generator"]} for old, new in pairs]

    def require_writable(self) -> None:
        if self._path:
            with self._reporting_failure():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                remove_drafts(self._path)
                with tempfile.TemporaryFile(dir=self._path.parent, buffering=0) as file:
                    file.write(b"Can this folder be written to?")

    def write(
        self, run: Run, snapshots: Callable[[], list[Snapshot]], last: bool
    ) -> None:
        """Write the run, unless that would take too large a share of the time."""
        if not self._path or ((began := time.perf_counter()) < self._due and not last):
            return
        header = {
            "settings": self._identity,
            "plan": run.plan.size,
            "sampler": run.sampler,
            "reason": run.reason,
            "grows": self._grows,
            "seconds": run.seconds,
            "cpu_seconds": run.cpu_seconds,
            "hardware": sorted(run.hardware),
            "versions": run.versions,
            "path": run.path,
        }
        arrays = storage.pack(run.stages) | {"probe": self._probe}
        if run.draws is not None:
            arrays["draws"] = run.draws
        for name, kept in ("population", snapshots()), ("cooled", self._cooled):
            for index, snapshot in enumerate(kept):
                arrays |= {f"{name}{index}/{key}": a for key, a in snapshot.items()}
        with self._reporting_failure():
            _FORMAT.write(self._path, header, arrays)
        now = time.perf_counter()
        self._due = now + _WORK_PER_WRITE * (now - began)

    def _parse(
        self, header: dict[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> tuple[dict[str, Any], np.ndarray, Run]:
        header, arrays = migrated(header, arrays)
        run = Run(
            plan=Plan(**header["plan"]),
            sampler=str(header["sampler"]),
            reason=str(header["reason"]),
            stages=storage.unpack(arrays, curve=False),
            draws=arrays.get("draws"),
            seconds=float(header["seconds"]),
            cpu_seconds=float(header["cpu_seconds"]),
            hardware={str(name) for name in header["hardware"]},
            versions=dict(header["versions"]),
            path={
                k: list(map(str, v)) for k, v in dict(header.get("path", {})).items()
            },
        )
        self._snapshots, cooled = (
            [storage.under(arrays, f"{name}{i}/") for i in range(run.plan.populations)]
            for name in ("population", "cooled")
        )
        self._cooled, self._grows = cooled if all(cooled) else [], bool(header["grows"])
        if not all(self._snapshots):
            raise ValueError(f"it lacks population {self._snapshots.index({})}")
        return dict(header["settings"]), arrays["probe"].astype(float), run

    def _require_same_run(
        self, path: Path, identity: dict[str, Any], probe: np.ndarray
    ) -> None:
        # A key that only one release records says nothing about the run.
        changes = [
            f"{name} was {identity[name]!r} and is now {value!r}"
            for name, value in self._identity.items()
            if identity.get(name, value) != value
        ]
        if changes:
            raise UnusableFile(
                path,
                f"is the checkpoint of another run: {'; '.join(changes)}",
                f"Go back to those settings, or {_START_AFRESH}",
            )
        slack = _PROBE_TOLERANCE * forbidden.ordinary_size(probe)
        if probe.shape != self._probe.shape or not np.allclose(
            probe, self._probe, rtol=_PROBE_TOLERANCE, atol=slack, equal_nan=True
        ):
            raise self.of_another_landscape("the risks at fixed points differ")

    def of_another_landscape(self, evidence: str) -> UnusableFile:
        assert self._path
        return UnusableFile(
            self._path,
            f"is the checkpoint of another landscape: {evidence}, so the data, model, "
            "risk or prior has changed",
            f"Go back to those, or {_START_AFRESH}",
        )

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"Could not write the checkpoint {self._path} ({error.strerror}). Any "
                "earlier one is whole. Make room or choose a folder that you can write "
                "to, and run again",
            ) from error


def _checked(path: Any) -> Path:
    if not isinstance(path, str | PathLike):
        raise TypeError(f"checkpoint must be the path of a file, not {path!r}.")
    file = Path(path).expanduser().resolve()
    if file.exists() and not file.is_file():
        raise ValueError(
            f"checkpoint must name a file, such as run.npz, but {file} is a folder or "
            "a device."
        )
    return file


def _identity(
    target: Target, arguments: dict[str, Any], settings: Settings
) -> dict[str, Any]:
    digest = None
    if (best := settings.best_known) is not None:
        digest = hashlib.sha256(best.astype("<f4").tobytes()).hexdigest()[:16]
    identity = target.describe() | {
        "examples_digest": target.digest,
        "seed": settings.seed,
        "effort": settings.effort,
        "kernel": settings.kernel,
        "chains": settings.chains,
        "best_known": digest,
        "device": target.device.type,
    }
    return dict(json.loads(json.dumps(identity | arguments)))  # as it will be read
