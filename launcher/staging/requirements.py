"""Read a job's requirements from requirements files and scripts' PEP 723 blocks, as they are when it is given."""

import os
import re
import shlex
import sys
import tomllib
from collections.abc import Iterator
from importlib.util import find_spec

from mpj.core.environment import Requirements
from mpj.core.errors import UserError
from mpj.launcher.staging import uv
from mpj.launcher.staging.sources import is_url, read_text

_MAX_FILES = 100
_OPTION = re.compile(r"(-[rcf]|--requirement|--constraint|--find-links)[\s=]*(.+)")
_PROJECT = re.compile(r"(?:-e|--editable)?[\s=]*(?:[\w.-]+\s*@\s*)?(?:file://)?(.+?)(\[[\w\s,.-]*\])?")


def collect(files: list[str], scripts: list[str], find_links: list[str]) -> Requirements:
    uv.find(os.environ)
    for folder in find_links:
        if not (is_url(folder) or os.path.exists(folder)):
            raise UserError(f"--find-links {folder}: no such folder")
    found = Requirements(
        find_links=list(map(_absolute, find_links)),
        caller="{}.{}".format(*sys.version_info),
        uses_mpi4py=bool(find_spec("mpi4py")),
    )
    for path in files:
        if path.endswith(".py") and not _add_script(found, path):
            raise UserError(f"{path} has no `# /// script` block")
        if not path.endswith(".py"):
            found.roots.append(_add_file(found, path, ()))
    for path in scripts:
        _add_script(found, path)
    return found


def _add_script(found: Requirements, path: str) -> bool:
    lines = [line.rstrip() for line in read_text(path).splitlines()]
    if not (starts := [number for number, line in enumerate(lines) if line == "# /// script"]):
        return False
    first = last = starts[0]
    for number in range(first + 1, len(lines)):
        if not lines[number].startswith("#"):
            break
        last = number if lines[number] == "# ///" else last
    if len(starts) > 1 or last == first:
        problem = "it has a second one" if len(starts) > 1 else "no line `# ///` ends it"
        raise UserError(f"{path}:{first + 1}: cannot read this block of requirements: {problem}")
    body = [line[1:].removeprefix(" ") for line in lines[first + 1 : last]]
    try:
        block = tomllib.loads("\n" * (first + 1) + "\n".join(body))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: its block of requirements is not valid TOML: {error}") from None
    if "requires-python" in block:
        found.pythons[path] = str(block["requires-python"])
    text = "".join(f"# {line}".rstrip() + "\n" for line in ["/// script", *body, "///"])
    found.roots.append(_keep(found, os.path.basename(path).removesuffix(".py") + ".py", text))
    return True


def _add_file(found: Requirements, path: str, including: tuple[str, ...]) -> str:
    """Keep a copy that means the same in another folder. Its lines keep their numbers, for uv's messages."""
    if _absolute(path) in including:
        raise UserError(f"{path} includes itself")
    text = read_text(path)
    if os.path.basename(path) == "pyproject.toml":
        return _keep(found, "pyproject.toml", text)
    lines = []
    for line in _joined(text):
        content = re.sub(r"(^|\s)#.*", "", line).strip()
        if (option := _OPTION.fullmatch(content)) and not is_url(path) and not re.match(r"\w+://|\$", option[2]):
            named = os.path.join(os.path.dirname(path), option[2].strip("'\""))
            if option[1] in ("-f", "--find-links"):
                line = f"{option[1]} {shlex.quote(os.path.abspath(named if os.path.exists(named) else option[2]))}"
            else:
                line = f"{option[1]} ../{_add_file(found, named, (*including, _absolute(path)))}"
        elif (project := _PROJECT.fullmatch(content)) and _is_project(project[1], content):
            found.projects.append(os.path.abspath(project[1]) + (project[2] or ""))
            line = ""
        lines.append(line + "\n")
    return _keep(found, re.sub(r"[^\w.-]", "_", os.path.basename(path).removesuffix(".txt")) + ".txt", "".join(lines))


def _joined(text: str) -> Iterator[str]:
    """The lines, with those that end in a backslash joined to the next. uv allows that only before an option."""
    pieces = []
    for line in [*text.splitlines(), ""]:
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\") or line.lstrip().startswith("#"):
            yield from ["".join(pieces), *[""] * (len(pieces) - 1)]
            pieces = []


def _is_project(path: str, line: str) -> bool:
    """A bare name is a package on the index, even if there is such a folder."""
    return ("/" in path or line.startswith((".", "-"))) and os.path.isdir(path)


def _keep(found: Requirements, name: str, text: str) -> str:
    if len(found.files) >= _MAX_FILES:
        raise UserError(f"the requirements are in more than {_MAX_FILES} files")
    found.files[name := f"{len(found.files)}/{name}"] = text
    return name


def _absolute(where: str) -> str:
    return where if is_url(where) else os.path.abspath(where)
