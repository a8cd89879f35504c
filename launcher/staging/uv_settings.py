"""Gather the [tool.uv] settings of a job's scripts and projects into one uv.toml.

`uv run` obeys a script's or a project's settings. `uv pip install`, which can install for another machine, obeys only
those of its working folder. So it is given one file that has both, with every path made absolute.
"""

import datetime
import json
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mpj.core.errors import UserError
from mpj.launcher.staging.sources import read_text

Table = dict[str, Any]

# uv refuses these in a uv.toml.
_ONLY_IN_PROJECTS = (
    *("sources", "workspace", "managed", "package", "build-backend", "conflicts"),
    *("dev-dependencies", "default-groups", "dependency-groups", "environments", "required-environments"),
)
# A script takes these from no project around it.
_NOT_FOR_SCRIPTS = (
    *("override-dependencies", "constraint-dependencies", "exclude-dependencies", "build-constraint-dependencies"),
    "pip",
)
_PLACES = ("path", "url", "index-url", "extra-index-url", "find-links", "cache-dir")
_HAVE_PLACES = ("index", "pip", "packages", "directory", "archive", "sdist", "wheels", "vcs")


def parse(text: str, where: str | Path) -> Table:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{where} is not valid TOML: {error}") from None


def table(document: Table, *keys: str) -> Table:
    """The table under these keys, or an empty one."""
    for key in keys:
        inner = document.get(key)
        document = inner if isinstance(inner, dict) else {}
    return document


def entries(document: Table, key: str) -> list[Any]:
    """The list under a key. A lone value counts as a list of one."""
    value = document.get(key, [])
    return value if isinstance(value, list) else [value]


def to_toml(document: Table) -> str:
    return "".join(f"{_inline(key)} = {_inline(value)}\n" for key, value in document.items())


def anchored(document: Table, folder: Path) -> Table:
    """A copy of settings, of a source or of a pylock.toml, whose paths mean the same in any folder."""

    def visit(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [visit(key, item) for item in value]
        if isinstance(value, dict) and key in _HAVE_PLACES:
            return anchored(value, folder)
        if isinstance(value, str) and key in _PLACES and not re.match(r"[\w+]+:|\$", value):
            return os.path.normpath(folder / value)
        return value

    return {key: visit(key, value) for key, value in document.items()}


def workspace_root(folder: Path) -> Path | None:
    """The root of the workspace that the project in `folder` is a member of."""
    for root in folder.parents:
        if (root / "pyproject.toml").is_file():
            workspace = table(_read(root / "pyproject.toml"), "tool", "uv", "workspace")
            is_member = _matches(folder, root, workspace, "members") and not _matches(
                folder, root, workspace, "exclude"
            )
            return root if is_member else None
    return None


def around(folder: Path) -> Table:
    """The settings that uv finds when it is run in `folder`, apart from the user's and the system's."""
    if os.environ.get("UV_CONFIG_FILE"):
        path = Path(os.environ["UV_CONFIG_FILE"]).absolute()
        return anchored(parse(read_text(str(path)), path), path.parent)
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return {}
    project = next((each for each in [folder, *folder.parents] if (each / "pyproject.toml").is_file()), folder)
    start = workspace_root(project) or folder
    for each in [start, *start.parents]:
        if (each / "uv.toml").is_file():
            return anchored(parse(read_text(str(each / "uv.toml")), each / "uv.toml"), each)
        tools = table(_read(each / "pyproject.toml"), "tool")
        if "uv" in tools:
            return anchored(table(tools, "uv"), each)
    return {}


def for_scripts(settings: Table) -> Table:
    return {key: value for key, value in settings.items() if key not in _NOT_FOR_SCRIPTS}


def merged(own: dict[str, Table], defaults: Iterable[Table]) -> str:
    """The text of a uv.toml. `own` has the settings of each of the job's files, which must agree. They win."""
    result: Table = {}
    for path, settings in own.items():
        for key, value in _shareable(settings).items():
            if not isinstance(value, list) and result.get(key, value) != value:
                raise UserError(f"{path} sets uv's {key} unlike another file of the job, and a job has one environment")
        result = _combined(result, _shareable(settings))
    for settings in defaults:
        result = _combined(result, _shareable(settings))
    if "index" in result:
        result["index"] = _first_of_each(entries(result, "index"))
    return to_toml(result)


def _shareable(settings: Table) -> Table:
    return {key: value for key, value in settings.items() if key not in _ONLY_IN_PROJECTS}


def _combined(first: Table, second: Table) -> Table:
    """As uv combines its files: lists are joined, and otherwise the first wins."""
    result = second | first
    for key in first.keys() & second.keys():
        if isinstance(first[key], list) and isinstance(second[key], list):
            result[key] = first[key] + [item for item in second[key] if item not in first[key]]
        elif isinstance(first[key], dict) and isinstance(second[key], dict):
            result[key] = _combined(first[key], second[key])
    return result


def _first_of_each(indexes: list[Any]) -> list[Any]:
    """One file may have only one index of a name, and one default."""
    kept = []
    seen: set[tuple[str, str]] = set()
    for index in indexes:
        marks = {(key, str(index[key])) for key in ("name", "default") if isinstance(index, dict) and index.get(key)}
        if seen.isdisjoint(marks):
            kept.append(index)
            seen |= marks
    return kept


def _matches(folder: Path, root: Path, workspace: Table, key: str) -> bool:
    import glob

    patterns = [os.path.join(glob.escape(str(root)), str(pattern)) for pattern in entries(workspace, key)]
    return any(Path(os.path.normpath(path)) == folder for each in patterns for path in glob.glob(each, recursive=True))


def _read(path: Path) -> Table:
    """A pyproject.toml that the user has not named. uv passes over one that it cannot read."""
    try:
        return parse(read_text(str(path)), path)
    except UserError:
        return {}


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)} = {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return json.dumps(value, ensure_ascii=False)
