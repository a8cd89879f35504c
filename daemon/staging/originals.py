"""On a node that has the original of a shipped folder, give ranks what was not shipped: ignored files, and `..`.

Ignored folders are made anew in the working copy, so new files in them are results like any other. Their files are
copied as far as that is cheap, so that a rank's write does not reach the original. The rest are links.
"""

import contextlib
import fcntl
import os
import shlex
import shutil
import stat
import threading
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from mpj.core.errors import UserError
from mpj.core.spec import JobSpec, Unshipped

_COPIED_BYTES = 256 << 20  # in all, smallest files first
_MOST_ENTRIES = 100_000  # a folder with more becomes one link
_MOST_OPTIONAL_ENTRIES = 200  # the same for what is not known to be the job's, such as the folders of a home
_MOST_NEIGHBOURS = 1000  # in a folder two or more levels up, which with more is such as /tmp
_REPOSITORIES = (".git", ".hg", ".svn")  # whose tools would take the copy for their work tree
_FICLONE = 0x40049409
_NAMED = 5


def check(spec: JobSpec) -> bool:
    """Whether this node has the original folder. Raises UserError if the job would run without ignored input."""
    is_here = _inode(spec.shipped_from) == spec.shipped_inode

    def is_missing(entry: Unshipped) -> bool:
        inode = _inode(os.path.join(spec.shipped_from, entry.path))
        if entry.inode:
            return inode != entry.inode
        return entry.is_folder and inode is None  # a single file may have been deleted while the job waited

    missing = [entry for entry in spec.unshipped if entry.required and (not is_here or is_missing(entry))]
    if missing:
        names = ", ".join(entry.path + "/" * entry.is_folder for entry in missing[:_NAMED])
        names += f" and {len(missing) - _NAMED:,} more" * (len(missing) > _NAMED)
        first = shlex.quote(missing[0].path)
        raise UserError(
            f"the job would run without {names}, which git ignores and this node does not share from "
            f"{spec.shipped_from}; add `--ship-ignored {first}` to send it, or `--leave-ignored {first}` if the job "
            "does not read it ('*' stands for all)"
        )
    return is_here


def lend(original: Path, copy: Path, unshipped: list[Unshipped], stop: threading.Event) -> list[Path]:
    """Put what was not shipped into the copy. Returns the original files that were linked for their size."""
    files: list[tuple[int, str]] = []
    for entry in unshipped:
        most = _MOST_ENTRIES if entry.required else _MOST_OPTIONAL_ENTRIES
        found = list(islice(_listing(original, entry.path), most + 1))
        if len(found) > most:
            found = [(name, None) for name in _linkable(original, copy, entry.path)]
        for name, status in found:
            if status and stat.S_ISDIR(status.st_mode):
                (copy / name).mkdir(exist_ok=True)
                (copy / name).chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
            elif os.path.lexists(copy / name):
                continue
            elif status:
                files.append((status.st_size, name))
            else:
                (copy / name).symlink_to(original / name)
    room, linked = _COPIED_BYTES, []
    for size, name in sorted(files):
        if stop.is_set():
            break
        room -= size
        with contextlib.suppress(FileNotFoundError):  # it has been deleted meanwhile
            if room >= 0:
                shutil.copy2(original / name, copy / name)
            elif not _clone(original / name, copy / name):
                (copy / name).symlink_to(original / name)
                linked.append(original / name)
    return linked


def link_surroundings(original: Path, copy: Path) -> None:
    """Let `../name` in the copy lead to what it does in the original, at each level up."""
    for level, (real, ours) in enumerate(zip(original.parents, copy.parents, strict=False)):
        try:
            names = os.listdir(real)
        except OSError:
            continue
        if level and len(names) > _MOST_NEIGHBOURS:
            continue
        for name in set(names).difference(_REPOSITORIES, os.listdir(ours)):
            (ours / name).symlink_to(real / name)


def _linkable(original: Path, copy: Path, name: str) -> Iterator[str]:
    """The fewest paths whose links give the copy all of a folder, in which a script may have been shipped."""
    with contextlib.suppress(OSError):
        (copy / name).rmdir()
    if not (copy / name).is_dir():
        yield name
        return
    for each in os.listdir(original / name):
        yield from _linkable(original, copy, f"{name}/{each}")


def _listing(top: Path, name: str, follow: bool = True) -> Iterator[tuple[str, os.stat_result | None]]:
    """A file, or a folder and all in it. The status is None for what can only be linked, such as a link or a pipe."""
    try:
        status = os.stat(top / name, follow_symlinks=follow)
        inside = os.listdir(top / name) if stat.S_ISDIR(status.st_mode) else None
    except FileNotFoundError:
        return
    except OSError:
        yield name, None
        return
    is_plain = inside is not None or (stat.S_ISREG(status.st_mode) and os.access(top / name, os.R_OK))
    yield name, status if is_plain else None
    for each in inside or ():
        yield from _listing(top, f"{name}/{each}", follow=False)


def _clone(source: Path, target: Path) -> bool:
    """Copy a file at no cost, if its file system can share blocks, as Btrfs and XFS do."""
    try:
        with source.open("rb") as old, target.open("xb") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
        shutil.copystat(source, target)
    except OSError:
        target.unlink(missing_ok=True)
        return False
    return True


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
