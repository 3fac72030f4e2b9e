"""Which parts of the fast path a batch of chains uses, and why not the others."""

import os
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

REPLAY, FUSION = "replay", "fusion"
KICKS, TRUNK = "half_precision_kicks", "half_precision_trunk"
SWITCH = "RISKBOOK_FAST_PATH"
_FAST, _TALLY = "fast", "path/"
_ROUNDING = 0.05  # of a result's norm; CNN1's kicks differ by 0.01


def obstacle(part: str, like: Tensor) -> str | None:
    """Why such tensors cannot take this part of the fast path, if they cannot."""
    if os.environ.get(SWITCH) == "0":
        return f"{SWITCH} is 0"
    if not like.is_cuda:
        return "the device is not a CUDA card"
    if part != REPLAY and like.dtype != torch.float32:
        return "the weights are not in float32"
    if part != REPLAY and torch.cuda.get_device_capability(like.device) < (7, 0):
        return "the card has no tensor cores"
    return None


class Path:
    """A verdict on each part. It lives in the chains' tallies, so a checkpoint has it.

    A refusal is final, and a pass holds for one stage. So a resumed run makes the same
    comparisons as one that never stopped, and takes the same path.
    """

    def __init__(self, tallies: dict[str, np.ndarray], like: Tensor) -> None:
        self._tallies, self._like = tallies, like
        self._passed: set[Hashable] = set()

    @property
    def verdicts(self) -> dict[str, str]:
        """For each part that has come up: "fast", or "plain: " and the reason."""
        own = (name for name in self._tallies if name.startswith(_TALLY))
        return {name.removeprefix(_TALLY): str(self._tallies[name]) for name in own}

    def is_fast(self, part: str) -> bool:
        return _TALLY + part in self._tallies and self.is_open(part)

    def is_open(self, part: str) -> bool:
        """Whether it has not been refused."""
        verdict = self._tallies.get(_TALLY + part)
        return verdict is None or verdict.item() == _FAST

    def rule_out(self, part: str, reason: str | None) -> None:
        """For the device's reason, or else for this one, if either is given."""
        if reason := obstacle(part, self._like) or reason:
            self._tallies[_TALLY + part] = np.array(f"plain: {reason}")

    def allows(self, part: str, case: Hashable, fault: Callable[[], Any]) -> bool:
        """Whether to use the part. `fault` is asked once a stage for each case.

        It compares the part with the plain path, and says what is wrong, if anything.
        """
        if _TALLY + part not in self._tallies:
            self._tallies[_TALLY + part] = np.array(_FAST)
            self.rule_out(part, None)
        if self.is_fast(part) and (part, case) not in self._passed:
            self._passed.add((part, case))
            try:
                self.rule_out(part, fault())
            except Exception as error:  # from a compiler, a driver or a user's code
                cause = str(error).strip().partition("\n")[0][:200]
                self.rule_out(part, f"it failed with {type(error).__name__}: {cause}")
        return self.is_fast(part)

    def end_stage(self) -> None:
        self._passed.clear()


def beyond_rounding(found: Any, expected: Any, floor: float) -> str | None:
    """How two sets of tensors differ, if by more than half precision explains.

    `floor` is a size for each chain below which no difference matters.
    """
    for own, plain in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        known = plain.isfinite()
        gap, size = ((own - plain).where(known, 0).norm(), plain.where(known, 0).norm())
        if not gap <= _ROUNDING * size + floor * len(plain) ** 0.5:
            return f"it differed from the plain path by {gap:.2g}, in {size:.2g}"
    return None
