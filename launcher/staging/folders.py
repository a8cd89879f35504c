"""Pack a folder for --ship, obeying .gitignore. The same files give the same tar file, which nodes then have cached."""

import hashlib
import os
import stat
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from pathspec import GitIgnoreSpec

from mpj.core import disk
from mpj.core.errors import UserError, reason
from mpj.core.limits import MAX_CODE
from mpj.core.spec import Payload
from mpj.launcher.staging.arrival import PARTIAL
from mpj.launcher.staging.sources import read_text

_NEVER_SHIPPED = {".git", ".hg", ".svn", "__pycache__"}
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")

_Rules = list[tuple[Path, GitIgnoreSpec]]  # each with the folder that it speaks for, outermost first


def pack(folder: str, emptied: Sequence[str] = ()) -> tuple[Payload, BinaryIO]:
    """The `emptied` folders go without their content, as ignored ones do, so that ranks can write in them."""
    root = Path(folder)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        members, size = [], 0
        for path, status in _walk(root, _inherited_rules(root), {root.resolve()}, set(map(os.path.realpath, emptied))):
            members.append((path, status))
            if (size := size + status.st_size * stat.S_ISREG(status.st_mode)) > MAX_CODE:
                advice = "list what the job does not need in .gitignore"
                raise UserError(f"{folder} is past the limit of {MAX_CODE >> 30} GiB for shipped code; {advice}")
        with disk.writing_temporary(tempfile.gettempdir()), tarfile.open(fileobj=file, mode="w") as archive:
            for path, status in members:
                member = tarfile.TarInfo(str(path.relative_to(root)))
                member.mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
                if stat.S_ISDIR(status.st_mode):
                    member.type = tarfile.DIRTYPE
                    archive.addfile(member)
                    continue
                member.size = status.st_size
                with path.open("rb") as content:
                    archive.addfile(member, content)
            archive.close()
            file.flush()
    except OSError as error:
        raise UserError(f"cannot ship {error.filename or folder}: {reason(error)}") from None
    file.seek(0)
    return Payload("the shipped folder", hashlib.file_digest(file, "sha256").hexdigest(), file.tell()), file


def _walk(folder: Path, rules: _Rules, above: set[Path], emptied: set[str]) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield the files and folders to ship. Symbolic links are followed, unless they are broken or form a loop."""
    rules = rules + _read_rules(folder, folder / ".gitignore")
    for path in sorted(folder.iterdir()):
        if path.name in _NEVER_SHIPPED or path.name.startswith(PARTIAL):
            continue
        if _is_ignored(path, rules):
            if os.path.isdir(path) and not _is_environment(path):
                yield path, path.stat()
        elif path.is_file():
            yield path, path.stat()
        elif path.is_dir() and not _is_environment(path):
            real = path.resolve()
            if not any(outer.is_relative_to(real) for outer in above):
                yield path, path.stat()
                if str(real) not in emptied:
                    yield from _walk(path, rules, above | {real}, emptied)


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _MARKS_OF_AN_ENVIRONMENT)


def _is_ignored(path: Path, rules: _Rules) -> bool:
    for base, spec in reversed(rules):
        verdict = spec.check_file(str(path.relative_to(base)) + "/" * path.is_dir()).include
        if verdict is not None:
            return verdict
    return False


def _inherited_rules(root: Path) -> _Rules:
    """The ignore rules of the enclosing repository. None apply if they ignore `root`, which the user has named."""
    top = next((folder for folder in [root, *root.parents] if (folder / ".git").exists()), None)
    if not top:
        return []
    rules = _read_rules(top, top / ".git/info/exclude")
    for folder in reversed(root.parents):
        if folder.is_relative_to(top):
            rules += _read_rules(folder, folder / ".gitignore")
    return [] if root != top and _is_ignored(root, rules) else rules


def _read_rules(base: Path, file: Path) -> _Rules:
    try:
        return [(base, GitIgnoreSpec.from_lines(read_text(str(file)).splitlines()))] if file.is_file() else []
    except ValueError as error:
        raise UserError(f"{file}: {error}") from None
