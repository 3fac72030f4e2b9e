"""Checkpoints of earlier versions, in the terms of the present one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from riskbook_lib.sampling.estimates.storage import under
from riskbook_lib.sampling.run.population import Snapshot

Header = dict[str, Any]
Arrays = Mapping[str, np.ndarray]

# Each of the chains' names in version 1, and its keys in version 2. A step size that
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


def migrated(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    if header["version"] == 1:
        header, arrays = _from_version_1(header, arrays)
    if header["version"] == 2:
        header, arrays = _from_version_2(header, arrays)
    return header, arrays


def _from_version_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Its plan also held the sampler's settings, which are now chosen afresh."""
    plan = {k: v for k, v in header["plan"].items() if k not in ("options", "costly")}
    sampler = {name: plan.pop(name) for name in ("sampler", "reason")}
    renamed = {k.replace("/softness", "/joint_temperature"): arrays[k] for k in arrays}
    settings = dict(header["settings"])
    if settings["kernel"] == "layerwise":  # which the method itself now implies
        settings["kernel"] = "auto"
    if not settings.get("smooth"):  # None and False were written alike
        settings.pop("smooth", None)
    return header | sampler | {
        "version": 3,
        "plan": plan,
        "settings": settings,
    }, renamed


def _from_version_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    old, settings = header["plan"], header["settings"]
    heating, teams = bool(arrays["heating"][-1]), range(old["teams"])
    finished = heating and arrays["beta"][-1] == 0  # and so has no chains
    found = (kind for n, kind in _SAMPLERS.items() if f"team0/chains/{n}" in arrays)
    walk = "metropolis" if settings["kernel"] == "metropolis" else "pcn"
    plan = {
        "sampler": settings["kernel"] if finished else next(found, walk),
        "reason": "The run began in a release that recorded no reason.",
        "groups": old["groups"] * old["teams"],
        "group_size": old["group_size"],
        "populations": old["teams"],
        "sweeps": old["sweeps"],
        "burn_in": old["warm_up"],
        "restart_burn_in": old["burn_in"],
        "overlap": old["overlap"],
    }
    changed = {key: arrays[key] for key in arrays if not key.startswith("team")}
    for i in teams:
        team = {"beta": np.zeros(())} if finished else under(arrays, f"team{i}/")
        changed |= {f"population{i}/{k}": v for k, v in _snapshot(team).items()}
    return header | {
        "version": 2,
        "plan": plan,
        "settings": settings | {"method": "risk_entropy", "chains": None},
        "grows": not heating,  # it did not keep the cooled chains
    }, changed


def _snapshot(team: dict[str, np.ndarray]) -> Snapshot:
    snapshot = {key: values for key, values in team.items() if "/" not in key}
    for name, keys in _KEYS.items():
        if (values := team.get(f"chains/{name}")) is not None:
            # The axes were stored in their order in memory.
            values = values.transpose(np.argsort(team[f"order/{name}"])).copy()
            snapshot |= dict.fromkeys(keys, values)
    return snapshot
