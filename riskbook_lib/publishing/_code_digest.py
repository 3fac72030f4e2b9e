"""A digest of the code behind a long run, by which its kept results are known."""

import ast
import copyreg
import dis
import hashlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from riskbook_lib.publishing._book import LIBRARY

_LIBRARY_PARTS = ("networks", "publishing", "sampling", "theory")
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


def code_digest(*roots: Any) -> str:
    """Of the library, and of `roots` with every function and value that they reach.

    Comments, docstrings and a function's place in its file do not count. What an
    installed package defines counts by its name.
    """
    digest = hashlib.sha256(_library_digest())
    waiting = list(roots)
    seen: dict[int, tuple[str, Any]] = {}
    while waiting:
        value = waiting.pop()
        if isinstance(value, None | int | float | complex | str | bytes):
            digest.update(f"{value!r},".encode())
        elif id(value) in seen:
            digest.update(seen[id(value)][0].encode())
        else:
            # It is up to the compiler whether equal constants are one object.
            if not isinstance(value, tuple | frozenset | CodeType):
                seen[id(value)] = digest.hexdigest(), value  # held, to reserve its id
            parts = _parts(value)
            digest.update(f"{type(value).__name__} of {len(parts)},".encode())
            waiting += parts
    return digest.hexdigest()


def _parts(value: Any) -> list[Any]:
    """All that makes `value` what it is."""
    import torch

    if type(value) in (tuple, list):
        return list(value)
    if name := _installed_name(value):
        return [name]
    match value:
        case FunctionType():
            given = [value.__defaults__, value.__kwdefaults__, value.__closure__]
            read = _globals_read(value.__code__, value.__globals__)
            return [value.__code__, vars(value), *given, *read]
        case CodeType():
            return [value.co_varnames, value.co_exceptiontable, *_instructions(value)]
        case CellType():
            return [None if value == CellType() else value.cell_contents]
        case MappingProxyType():
            return list(value.items())
        case type() | ModuleType():
            members = [item for item in vars(value).items() if _counts(*item)]
            return [getattr(value, "__bases__", None), *members]
        case property():
            return [value.fget, value.fset]
        case _ if hasattr(value, "__wrapped__"):  # as for staticmethod and cache
            return [value.__wrapped__]
        case set() | frozenset():  # whose order differs from one process to the next
            return sorted(map(code_digest, value))
        case torch.Tensor(is_meta=True):
            return [value.dtype, value.shape]
        case torch.Tensor():  # whose pickle holds an address
            flat = value.detach().cpu().to_dense().flatten().contiguous()
            content = flat.view(torch.uint8).numpy()
            return [value.dtype, value.shape, value.requires_grad, content]
        case np.ndarray() if not value.dtype.hasobject:
            return [value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()]
    reducer: Any = copyreg.dispatch_table.get(type(value))
    try:
        state = reducer(value) if reducer else value.__reduce_ex__(4)
    except (TypeError, pickle.PicklingError):  # such as a lock or an open file
        return [getattr(value, "__dict__", None)]
    return [state]


def _counts(name: str, member: Any) -> bool:
    """Whether it is part of a class or module, and not just Python's own record."""
    return not name.startswith("__") or isinstance(member, FunctionType)


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for step in dis.get_instructions(code):
        # Python 3.11 gives no `argval` for the names of a call's keywords.
        constant = step.opcode in dis.hasconst
        yield step.opname, code.co_consts[step.arg or 0] if constant else step.argval


def _globals_read(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    for operation, argument in _instructions(code):
        if isinstance(argument, CodeType):
            yield from _globals_read(argument, names)
        elif operation in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield names.get(argument)
        elif operation == "IMPORT_NAME":
            with suppress(ImportError, ValueError):  # a relative or optional import
                yield import_module(argument)


def _installed_name(value: Any) -> str:
    """The name under which Python, the library or an installed package has `value`."""
    home = getattr(value, "__module__", None) or type(value).__module__
    module = value if isinstance(value, ModuleType) else sys.modules.get(home)
    if module is None or module.__name__ == "__main__":
        return ""
    if (file := getattr(module, "__file__", None)) and not _is_installed(Path(file)):
        return ""
    if value is module:
        return module.__name__
    if isinstance(value, type):
        return f"{home}.{value.__qualname__}"
    return next((f"{home}.{k}" for k, v in vars(module).items() if v is value), "")


def _is_installed(file: Path) -> bool:
    homes = {LIBRARY, Path(ast.__file__).parent}
    return any(f in homes or f.name in _PACKAGE_FOLDERS for f in file.parents)


@cache
def _library_digest() -> bytes:
    digest = hashlib.sha256()
    for part in _LIBRARY_PARTS:
        for path in sorted((LIBRARY / part).rglob("*.py")):
            tree = ast.parse(path.read_bytes())
            for node in ast.walk(tree):
                if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                    node.value.value = ""  # a docstring
            digest.update(ast.dump(tree).encode())
    return digest.digest()
