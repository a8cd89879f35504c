"""Say which setting of a TOML document is wrong, and what it may be.

msgspec's own errors hide the keys of tables behind `[...]`, and name neither the choices nor the known settings.
"""

import difflib
import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec import inspect

from mpj.core.hosts import quoted

_PLAIN: dict[type[inspect.Type], tuple[tuple[type, ...], str]] = {
    inspect.BoolType: ((bool,), "true or false"),
    inspect.StrType: ((str,), "text in quotes"),
    inspect.IntType: ((int,), "a whole number"),
    inspect.FloatType: ((int, float), "a number"),
    inspect.ListType: ((list,), "a list"),
    inspect.VarTupleType: ((list,), "a list"),
    inspect.DictType: ((dict,), "a table"),
    inspect.StructType: ((dict,), "a table"),
}


def first_problem(document: object, kind: type) -> str | None:
    """The first reason why `document` is no `kind`, which is a Struct."""
    return next(_problems(document, inspect.type_info(kind), ""), None)


def _problems(value: Any, kind: inspect.Type, path: str) -> Iterator[str]:
    options = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    options = tuple(option for option in options if not isinstance(option, inspect.NoneType))
    match next((option for option in options if _accepts(option, value)), None):
        case None:
            yield f"{path} must be {', or '.join(_described(option, path) for option in options)}, not {_shown(value)}"
        case inspect.StructType(fields=fields):
            known = {field.encode_name: field for field in fields}
            for name, item in value.items():
                if name in known:
                    yield from _problems(item, known[name].type, _joined(path, name))
                else:
                    close = "".join(f"did you mean {each}? " for each in difflib.get_close_matches(name[:60], known, 1))
                    choices = f"{close}{'The' if close else 'the'} settings are {_listed(list(known), 'and')}"
                    yield f"{path or 'the top of the file'} has no setting {quoted(name)}; {choices}"
            yield from (f"{path} needs `{name}`" for name, one in known.items() if one.required and name not in value)
        case inspect.DictType(value_type=inner):
            for name, item in value.items():
                yield from _problems(item, inner, _joined(path, name))
        case inspect.CollectionType(item_type=inner):
            for number, item in enumerate(value, 1):
                yield from _problems(item, inner, f"{path} (entry {number})")


def _accepts(kind: inspect.Type, value: Any) -> bool:
    """Whether the value is of this kind and within its bounds. What it contains is not looked at."""
    if isinstance(kind, inspect.LiteralType):
        return any(type(value) is type(choice) and value == choice for choice in kind.values)
    if type(kind) in _PLAIN and type(value) not in _PLAIN[type(kind)][0]:
        return False
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        above = (kind.ge is None or value >= kind.ge) and (kind.gt is None or value > kind.gt)
        return above and (kind.le is None or value <= kind.le)
    return not isinstance(kind, inspect.CollectionType) or len(value) >= (kind.min_length or 0)


def _described(kind: inspect.Type, path: str) -> str:
    if isinstance(kind, inspect.LiteralType):
        return _listed(list(map(_shown, kind.values)), "or")
    text = _PLAIN[type(kind)][1]
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        bounds = [("from", kind.ge), ("above", kind.gt), ("up to", kind.le)]
        return text + "".join(f" {word} {bound:,.10g}" for word, bound in bounds if bound is not None)
    if isinstance(kind, inspect.CollectionType) and isinstance(kind.item_type, inspect.StructType):
        return f"a list of tables, each under [[{path}]]"
    return text + " that is not empty" * bool(getattr(kind, "min_length", None))


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list" if value else "[]"
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)
    return text[:60] + "..." * (len(text) > 60)


def _joined(path: str, name: str) -> str:
    key = name if re.fullmatch(r"[\w-]{1,64}", name) else _shown(name)
    return f"{path}.{key}" if path else key


def _listed(words: list[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
