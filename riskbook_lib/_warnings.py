"""Warnings that point at the user's own line."""

import inspect
import warnings
from itertools import takewhile

_BETWEEN = ("riskbook_lib", "torch", "contextlib")  # the last two lend decorators


def warn(message: str | Warning, category: type[Warning] = UserWarning) -> None:
    modules = (each.frame.f_globals.get("__name__", "") for each in inspect.stack(0))
    ours = takewhile(lambda name: name.partition(".")[0] in _BETWEEN, modules)
    warnings.warn(message, category, stacklevel=1 + len(list(ours)))
