"""Recognise a program's constant settings of os.environ, sys.path and mpi4py.rc, and turn them into steps."""

from __future__ import annotations

import ast

from .expressions import Evaluator, Scope, index_of, name_of
from .steps import OPTION, PATH, VARIABLE, Stop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .steps import Step


def of_assignment(target: ast.AST, value: Any, scope: Scope, evaluator: Evaluator) -> list[Step]:
    """The steps of `target = value`. Raises Stop if that is no such setting."""
    if not isinstance(target, (ast.Attribute, ast.Subscript)):
        raise Stop
    owner = name_of(evaluator.reference(target.value, scope))
    if isinstance(target, ast.Attribute):
        return of_call(owner if owner == "mpi4py.rc" else "", [], {target.attr: value})
    index = index_of(target)
    if owner == "os.environ":
        return of_call("os.environ.update", [{_text(evaluator.value(index, scope)): value}], {})
    is_front = isinstance(index, ast.Slice) and index.lower is None and getattr(index.upper, "value", None) == 0
    if owner == "sys.path" and is_front and isinstance(value, list):
        return [(PATH, position, _text(folder)) for position, folder in enumerate(value)]
    raise Stop


def of_call(function: str, args: list[Any], keywords: dict[str, Any]) -> list[Step]:
    """The steps of a call of the shared `function`. Raises Stop if that is no such setting."""
    if function == "mpi4py.rc" and not args and all(map(_is_option, keywords.values())):
        return [(OPTION, name, value) for name, value in keywords.items()]
    if function == "os.environ.update" and all(isinstance(arg, dict) for arg in args):
        changes = [item for mapping in (*args, keywords) for item in mapping.items()]
        return [(VARIABLE, _text(name), _text(value), True) for name, value in changes]
    if keywords:
        raise Stop
    if function == "os.environ.setdefault" and len(args) == 2:
        return [(VARIABLE, _text(args[0]), _text(args[1]), False)]
    if function == "os.environ.pop" and len(args) == 2:
        return [(VARIABLE, _text(args[0]), None, True)]
    if function == "sys.path.insert" and len(args) == 2 and isinstance(args[0], int):
        return [(PATH, args[0], _text(args[1]))]
    if function == "sys.path.append" and len(args) == 1:
        return [(PATH, None, _text(args[0]))]
    raise Stop


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise Stop("the setting there may differ between ranks or runs")
    return value


def _is_option(value: object) -> bool:
    return value is None or isinstance(value, (int, str))
