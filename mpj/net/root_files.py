"""Under `--accounts`, refuse whatever root would read or run that somebody else could change.

A path is followed from `/` downwards, through each link, as the kernel will follow it. Once a folder has passed, only
root can change what its names stand for, so no user can swap anything between the check and the use. An ACL that lets
anybody write shows as the group's write bit.
"""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from mpj.core.errors import UserError, reason

_MOST_LINKS = 40  # these two are the kernel's limits
_MOST_INTERPRETERS = 5
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class Untrusted(UserError):
    """Somebody other than root could change a file that root needs."""


def check_root(*paths: str | Path) -> None:
    """Raises UserError unless we are root, and only root can change, replace or make these files."""
    if os.geteuid():
        raise UserError("--accounts needs root, to run each job as its user; without it, jobs run as you")
    for path in paths:
        _check_path(os.path.join(os.getcwd(), path) if not os.path.isabs(path) else str(path))


def check_folder(folder: str | Path, users_own: str = "") -> None:
    """Check a folder and all that is in it, but for the folders whose paths in it match the pattern `users_own`."""
    check_root(folder)
    for parent, folders, files in os.walk(folder):
        inside = parent.removeprefix(str(folder))
        folders[:] = [name for name in folders if not re.fullmatch(users_own, f"{inside}/{name}")]
        for name in (*folders, *files):
            _check_entry(os.path.join(parent, name))


def check_installation() -> None:
    """Check this interpreter, mpjrun, the modules that are loaded, and the folders from which more may be."""
    libraries = os.environ["LD_LIBRARY_PATH"].split(":") if os.environ.get("LD_LIBRARY_PATH") else []
    check_root(sys.executable, Path(sys.prefix, "pyvenv.cfg"), *libraries, *sys.path)
    for folder in filter(os.path.isdir, sys.path):  # for .pth files, and what is imported late
        for entry in list(os.scandir(folder)):
            if entry.is_dir() or entry.name.endswith((".pth", ".py", ".pyc", ".so")):
                _check_entry(entry.path)
    check_folder(_PACKAGE)
    modules = [vars(module) for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
    files = {file for module in modules for file in map(module.get, ("__file__", "__cached__")) if file}
    check_root(*{os.path.dirname(file) for file in files})
    for file in files:
        _check_entry(file)


def check_command(words: Sequence[str], folder: str, depth: int = 0) -> None:
    """Check a command that is to run in `folder`: its program, each file that it names, and their interpreters."""
    programs = [words[0]]
    if os.path.basename(words[0]) == "env":
        programs += [word for word in words[1:] if not word.startswith("-") and "=" not in word][:1]
    found = [_on_path(program, folder) for program in programs if "/" not in program]
    check_root(folder)
    for name in dict.fromkeys([*filter(None, found), *_possible_paths(words)]):
        path = os.path.join(folder, name)
        check_root(path)
        interpreter = _interpreter_of(path)
        if interpreter and depth < _MOST_INTERPRETERS:
            check_command(interpreter, folder, depth + 1)


def safe_environment() -> dict[str, str]:
    """Our variables, with only root's own folders on PATH, for a command that may look for further programs."""
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder) and not why_untrusted(folder)]
    return {**os.environ, "PATH": ":".join(folders) or os.defpath}


def why_untrusted(path: str) -> str:
    """An empty string if the path passes."""
    try:
        check_root(path)
    except Untrusted as error:
        return error.message
    return ""


def _on_path(program: str, folder: str) -> str | None:
    return shutil.which(program, path=":".join(os.path.join(folder, each) for each in os.get_exec_path()))


def _possible_paths(words: Sequence[str]) -> Iterator[str]:
    """Each word, and its parts: it may be `--input=FILE`, or a line for a shell."""
    for word in words:
        yield word
        yield from re.findall(r"""[^\s;|&<>()=,'"`]+""", word)


def _interpreter_of(path: str) -> list[str]:
    """The words of a script's #! line."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return []
    with open(path, "rb") as file:
        line = file.readline(256)
    return os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []


def _check_entry(path: str) -> None:
    """As `check_root`, and quicker, for a name in a folder that has passed."""
    try:
        status = os.lstat(path)
    except OSError:
        status = None
    if not status or status.st_uid or status.st_mode & 0o022:  # which a link's mode has
        check_root(path)


def _check_path(path: str) -> None:
    def refusal(part: str, problem: str) -> Untrusted:
        return Untrusted(f"--accounts trusts {path}, so {part} must be root's alone, but {problem}")

    pending, reached, links = ["/", *path.split("/")], "/", 0
    shared: Untrusted | None = None  # set while `reached` is a sticky folder such as /tmp
    while pending:
        part = os.path.normpath(os.path.join(reached, pending.pop(0)))
        if shared and part == reached:
            continue
        try:
            status = os.lstat(part)
        except PermissionError as error:
            raise refusal(part, f"it cannot be examined: {reason(error)}") from None
        except (OSError, ValueError):  # there is no such file, and only root can make it, unless the folder is shared
            break
        if status.st_uid:
            raise refusal(part, f"it belongs to uid {status.st_uid}; `chown root` it, or use another place")
        if shared and not stat.S_ISDIR(status.st_mode):  # a user may have linked it there, or put files beside it
            break
        shared = None
        if stat.S_ISLNK(status.st_mode):
            links += 1
            if links > _MOST_LINKS:
                raise refusal(part, "its links go in a circle")
            target = os.readlink(part)
            pending[:0] = ["/" if os.path.isabs(target) else ".", *target.split("/")]
            continue
        if status.st_mode & 0o022 and not stat.S_ISCHR(status.st_mode):  # /dev/null may be named
            who = "anybody" if status.st_mode & 0o002 else "its group, or a user in its ACL,"
            shared = refusal(part, f"{who} can write to it; `chmod go-w` it, or use another place")
            if not (stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX):
                break
        reached = part
    if shared:
        raise shared
