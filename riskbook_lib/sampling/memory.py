"""Refuse a job that is too large for the device's memory, and say what would fit."""

import bisect
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from riskbook_lib.sampling.run.plan import Plan

_CGROUP = Path("/sys/fs/cgroup")
_STAGES, _BYTES_A_SAMPLE = 20, 64
_NONE_WOULD_FIT = "None would fit. Free some memory, or lower effort or chains."


def free_bytes(device: torch.device) -> float:
    """The memory that a new job could use; infinite if the system will not say."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    limits += [
        _number("/proc/meminfo", r"MemAvailable: +(\d+)") * 1024,
        _number("/proc/self/limits", r"Max address space +(\d+)") - _own("VmSize"),
        _number(_CGROUP / "memory.max") - _own("RssAnon"),
        _number(_CGROUP / "memory" / "memory.limit_in_bytes") - _own("RssAnon"),
    ]
    return max(min(limits), 0)


def _own(kind: str) -> float:
    """The memory that this process already uses."""
    return _number("/proc/self/status", rf"{kind}:\s+(\d+)", absent=0) * 1024


def _number(
    file: str | Path, pattern: str = r"(\d+)", absent: float = math.inf
) -> float:
    with suppress(OSError):
        if found := re.search(pattern, Path(file).read_text()):
            return int(found[1])
    return absent


def samples_bytes(plan: Plan, device: torch.device) -> int:
    """What a short run's records, and the fit to them, take of this device's memory."""
    on_device = device.type == "cpu"
    return on_device * _STAGES * plan.sweeps * plan.chains * _BYTES_A_SAMPLE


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
