"""Copy a requirements file, and those that it includes, into a job's Requirements."""

import os
import re
import shlex
from collections.abc import Iterator

from mpj.core.environment import Requirements
from mpj.core.errors import UserError
from mpj.launcher.staging.sources import absolute, is_url, read_text

_MAX_FILES = 100
_OPTION = re.compile(r"(-[rcf]|--requirement|--constraint|--find-links)[\s=]*(.+)")
_PROJECT = re.compile(r"(?:-e|--editable)?[\s=]*(?:[\w.-]+\s*@\s*)?(?:file://)?(.+?)(\[[\w\s,.-]*\])?")


def add(found: Requirements, path: str, text: str, including: tuple[str, ...] = ()) -> str:
    """Keep a copy that means the same in another folder, and return its name. Lines keep their numbers."""
    if absolute(path) in including:
        raise UserError(f"{path} includes itself")
    lines = []
    for line in _joined(text):
        content = re.sub(r"(^|\s)#.*", "", line).strip()
        option = _OPTION.fullmatch(content)
        project = _PROJECT.fullmatch(content)
        if option and not re.match(r"\w+://|\$", option[2]):
            named = _beside(path, option[2].strip("'\""))
            if option[1] in ("-f", "--find-links"):
                line = f"{option[1]} {shlex.quote(os.path.abspath(named if os.path.exists(named) else option[2]))}"
            else:
                inner = add(found, named, read_text(named, utf16=True), (*including, absolute(path)))
                line = f"{option[1]} ../{inner}"
        elif project and _is_project(project[1], content):
            found.projects.append(os.path.abspath(project[1]) + (project[2] or ""))
            line = ""
        lines.append(line + "\n")
    return keep(found, re.sub(r"[^\w.-]", "_", os.path.basename(path).removesuffix(".txt")) + ".txt", "".join(lines))


def keep(found: Requirements, name: str, text: str) -> str:
    """Add a file of any kind in a folder of its own, and return its new name."""
    if len(found.files) >= _MAX_FILES:
        raise UserError(f"the requirements are in more than {_MAX_FILES} files")
    name = f"{len(found.files)}/{name}"
    found.files[name] = text
    return name


def _beside(path: str, name: str) -> str:
    if is_url(path):
        from urllib.parse import urljoin

        return urljoin(path, name)
    return os.path.join(os.path.dirname(path), name)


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
