"""Checkpoints of version 1, in the terms of version 2."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from riskbook_lib.sampling.estimates import storage
from riskbook_lib.sampling.run.population import Snapshot
from riskbook_lib.sampling.run.stages import Stage

# Each of the chains' old names, and the keys that now hold its value. A step size that
# version 1 lacks starts from one that is known to be short enough.
_KEYS = {
    "position": ["state/position"],
    "risk": ["state/risk"],
    "gradient": ["state/gradient"],
    "axes": ["state/axes"],
    "widths": ["state/widths"],
    "mean": ["state/mean"],
    "deviation": ["state/sd"],
    "step": ["step/kernel"],
    "repeats": ["tally/repeats"],
    "angle": ["step/kernel"],
    "odds": ["step/odds"],
    "patterns": ["state/patterns"],
    "lower": ["state/trunk"],
    "coordinates": ["state/coordinates"],
    "unseen": ["state/remainder"],
    "rest": ["state/offset"],
    "upper": ["state/upper"],  # which, for a wide layer, overwrote a step size
    "outputs": ["state/outputs"],
    "moments": ["tally/guide"],
    "softness": ["step/surrogate"],
    "trunk": ["step/trunk"],
    "all": ["step/leading", "step/weak", "step/strong"],
    "strong": ["step/strong"],
    "leading": ["step/leading", "step/strong"],
    "weak": ["step/weak"],
}
_SAMPLERS = {"coordinates": "layerwise", "odds": "minibatch", "gradient": "hmc"}


def from_version_1(
    header: dict[str, Any], arrays: Mapping[str, np.ndarray], stages: list[Stage]
) -> tuple[dict[str, Any], list[Snapshot]]:
    """The header, with only a part of the plan, and the populations' snapshots."""
    old, settings = header["plan"], header["settings"]
    plan = {
        "groups": old["groups"] * old["teams"],
        "group_size": old["group_size"],
        "populations": old["teams"],
        "sweeps": old["sweeps"],
        "burn_in": old["warm_up"],
        "restart_burn_in": old["burn_in"],
        "overlap": old["overlap"],
    }
    finished = stages[-1].heating and stages[-1].beta == 0  # and so has no chains
    teams = [] if finished else range(old["teams"])
    if teams:
        found = (kind for n, kind in _SAMPLERS.items() if f"team0/chains/{n}" in arrays)
        walks = settings["kernel"] == "metropolis"
        plan["sampler"] = next(found, "metropolis" if walks else "pcn")
    settings = settings | {"method": "risk_entropy", "chains": None}
    snapshots = [_snapshot(storage.under(arrays, f"team{i}/")) for i in teams]
    grows = not stages[-1].heating  # it did not keep the cooled chains
    return header | {"plan": plan, "settings": settings, "grows": grows}, snapshots


def _snapshot(team: dict[str, np.ndarray]) -> Snapshot:
    snapshot = {key: values for key, values in team.items() if "/" not in key}
    for name, keys in _KEYS.items():
        if (values := team.get(f"chains/{name}")) is not None:
            # The axes were stored in their order in memory.
            values = values.transpose(np.argsort(team[f"order/{name}"])).copy()
            snapshot |= dict.fromkeys(keys, values)
    return snapshot
