"""Refuse a job that is too large for the device's memory, and say what would fit."""

import bisect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from riskbook_lib.sampling.run.plan import Plan

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
BYTES_A_SAMPLE = 80  # for its record, and the fit to it
_STAGES = 20  # of a short run. A longer one is checked again once it can be foreseen.
_NONE_WOULD_FIT = "None would fit. Free some memory, or lower effort or chains."


def free_bytes(device: torch.device) -> float:
    """The memory that a new job could use."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    process = psutil.Process()
    used, limits = process.memory_info(), [psutil.virtual_memory().available]
    if sys.platform == "linux":
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - used.vms)
        limits += [limit - (used.rss - used.shared) for limit in _cgroup_limits()]
    return float(max(min(limits), 0))


def _cgroup_limits() -> Iterator[int]:
    """A container's or a Slurm job's: those of our control group and its parents."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in ("", "memory"):  # of version 2, and of version 1
            continue
        name = "memory.limit_in_bytes" if controller else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in group, *group.parents:
            with suppress(OSError, ValueError):  # it has no limit, or is hidden
                yield int((_CGROUPS / controller / folder / name).read_text())


def samples_bytes(plan: Plan, device: torch.device) -> int:
    """What a short run's records, and the fit to them, take of this device's memory."""
    on_device = device.type == "cpu"
    return on_device * _STAGES * plan.sweeps * plan.chains * BYTES_A_SAMPLE


def require_memory(
    need: Callable[[int], float],
    count: int,
    things: str,
    device: torch.device,
    later_need: Callable[[int], float] | None = None,
) -> None:
    """Raise ValueError unless `count` things fit; `need(count)` is in bytes.

    The number that the error offers also meets `later_need`, a check still to come.
    """
    free = free_bytes(device)
    if need(count) <= free:
        return
    most = bisect.bisect(range(1, count), 0.9 * free, key=later_need or need)
    most = int(most // 10 ** (power := max(len(str(most)) - 2, 0))) * 10**power
    raise ValueError(
        f"{count:,} {things} would need about {need(count) / 1e9:,.2f} GB of memory, "
        f"but the {device.type} has {free / 1e9:,.2f} GB free. "
        + (f"At most {most:,} would fit." if most else _NONE_WOULD_FIT)
    )
