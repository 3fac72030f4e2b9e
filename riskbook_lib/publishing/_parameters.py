"""A chapter's parameters: their defaults, and the values that they may take."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from riskbook_lib.publishing._book import BookError


def check_parameters(values: Mapping[str, Any], *conditions: str) -> None:
    """Refuse by name the parameters in `values` that break one of the `conditions`.

    A chapter passes `globals()`, and expressions such as `"0 < c <= 1"`.
    """
    for condition in conditions:
        code = compile(condition, "<condition>", "eval")
        used = {name: values[name] for name in code.co_names if name in values}
        try:
            holds = eval(code, {}, used)
        except TypeError:  # plain papermill passes on text where a number belongs
            holds = False
        if not holds:
            found = " and ".join(f"{name} is {value!r}" for name, value in used.items())
            raise BookError(f"This chapter needs {condition}, but {found}.")


def default_nodes(source: str) -> dict[str, Any]:
    """The lines `name = literal` with which `source` opens, as syntax trees."""
    found = {}
    with suppress(ValueError):
        for statement in ast.parse(source).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    ast.literal_eval(value)
                    found[name] = value
                case _:
                    break
    return found


def defaults(path: Path) -> dict[str, Any]:
    """A chapter's parameters, which are read without jupytext."""
    try:
        nodes = default_nodes(path.read_text("utf-8"))
    except SyntaxError as error:
        raise BookError(f"{path.name}, line {error.lineno}: {error.msg}") from None
    return {name: ast.literal_eval(node) for name, node in nodes.items()}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else repr(value)
