"""Walk and merge folders that ranks have written, following no link and replacing no file.

Everything goes by a folder's descriptor and one name, so a path may have any length.
"""

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Container, Iterator
from typing import NamedTuple

_MAX_NAME = 255
_BLOCK = 1 << 20


class Item(NamedTuple):
    folder: int  # the descriptor of the folder that holds it
    path: tuple[str, ...]
    status: os.stat_result

    @property
    def name(self) -> str:
        return self.path[-1]


def is_folder(path: os.PathLike[str]) -> bool:
    """Whether this is a folder itself, and no link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def open_folder(name: str, parent: int | None = None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


@contextlib.contextmanager
def opened(name: str, parent: int | None = None) -> Iterator[int]:
    fd = open_folder(name, parent)
    try:
        yield fd
    finally:
        os.close(fd)


def walk(folder: int, folders_last: bool = False, above: tuple[str, ...] = ()) -> Iterator[Item]:
    """All that is in a folder of ours, depth first. Folders that ranks have locked are opened up for their owner."""
    for name in sorted(os.listdir(folder)):
        item = Item(folder, (*above, name), os.lstat(name, dir_fd=folder))
        if not folders_last:
            yield item
        if stat.S_ISDIR(mode := item.status.st_mode):
            if ~mode & stat.S_IRWXU:
                os.chmod(name, mode | stat.S_IRWXU, dir_fd=folder)
            with opened(name, folder) as inner:
                yield from walk(inner, folders_last, item.path)
        if folders_last:
            yield item


class Merge:
    """Moves one folder's content into another on the same file system. A name that is taken gets `tag` added.

    Folders of one name become one, and so do files with the same name and content.
    """

    def __init__(self, tag: str, whole: Container[tuple[str, ...]] = ()) -> None:
        """A folder in `whole` is renamed itself, sooner than have anything in it renamed."""
        self._tag = tag
        self._whole = whole
        self.renamed: dict[tuple[str, ...], str] = {}  # by its path in the source, the name that was used

    def run(self, source: int, target: int, above: tuple[str, ...] = (), closed: int = 0) -> None:
        """`closed` has the permissions that a folder above denied in the source, and does not in the target."""
        for name in sorted(os.listdir(source)):
            mode = os.lstat(name, dir_fd=source).st_mode
            is_folder = stat.S_ISDIR(mode)
            if mode & closed and not stat.S_ISLNK(mode):
                os.chmod(name, stat.S_IMODE(mode) & ~closed, dir_fd=source)
            for new in names(name, self._tag, is_folder):
                if _move(source, name, target, new, is_folder):
                    break
                if is_folder and _can_enter(target, new):
                    with opened(name, source) as inner, opened(new, target) as there:
                        if (*above, name) in self._whole and _clashes(inner, there):
                            continue
                        self.run(inner, there, (*above, name), _closed(inner) & ~_closed(there))
                    break
                if not is_folder and _same(source, name, target, new):
                    break
            if new != name:
                self.renamed[*above, name] = new
        sync_folder(target)

    def moved(self, path: tuple[str, ...]) -> tuple[str, ...]:
        """Where a path of the source is in the target."""
        return tuple(self.renamed.get(path[: depth + 1], name) for depth, name in enumerate(path))


def _clashes(source: int, target: int) -> bool:
    """Whether a merge of these folders would have to rename anything."""
    for name in set(os.listdir(source)).intersection(os.listdir(target)):
        if stat.S_ISDIR(os.lstat(name, dir_fd=source).st_mode) and _can_enter(target, name):
            with opened(name, source) as inner, opened(name, target) as there:
                if _clashes(inner, there):
                    return True
        elif stat.S_ISDIR(os.lstat(name, dir_fd=source).st_mode) or not _same(source, name, target, name):
            return True
    return False


def _closed(folder: int) -> int:
    """All the permission bits of the group, and of others, if they may not enter this folder."""
    mode = os.fstat(folder).st_mode
    return (0 if mode & stat.S_IXGRP else stat.S_IRWXG) | (0 if mode & stat.S_IXOTH else stat.S_IRWXO)


def sync_folder(fd: int) -> None:
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno != errno.EINVAL:  # which some network file systems give for every folder
            raise


def names(name: str, tag: str, is_folder: bool) -> Iterator[str]:
    """`a.txt`, `a.TAG.txt`, `a.TAG-2.txt` and so on, with the stem cut if the name would be too long."""
    yield name
    stem, suffix = os.path.splitext(name)
    if is_folder or len(suffix) > 16:
        stem, suffix = name, ""
    elif stem.endswith(".tar"):
        stem, suffix = stem.removesuffix(".tar"), f".tar{suffix}"
    tag = "".join(char if (char.isascii() and char.isalnum()) or char in ".-" else "_" for char in tag)[:100]
    for number in itertools.count(1):
        ending = f".{tag}{f'-{number}' * (number > 1)}{suffix}"
        while len(os.fsencode(stem + ending)) > _MAX_NAME:
            stem = stem[:-1]
        yield stem + ending


def _move(source: int, name: str, target: int, new: str, is_folder: bool) -> bool:
    """Rename, unless the new name is taken. Of the calls that NFS has, only `link` checks that as it acts."""
    try:
        if not is_folder:
            try:
                os.link(name, new, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS):  # it has no hard links
                    raise
            else:
                os.unlink(name, dir_fd=source)
                return True
        with contextlib.suppress(FileNotFoundError):
            os.lstat(new, dir_fd=target)
            return False
        os.rename(name, new, src_dir_fd=source, dst_dir_fd=target)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
        return False
    return True


def _can_enter(parent: int, name: str) -> bool:
    """Whether this is a real folder, into which files can be renamed."""
    status = os.lstat(name, dir_fd=parent)
    is_plain = stat.S_ISDIR(status.st_mode) and status.st_dev == os.fstat(parent).st_dev
    return is_plain and os.access(name, os.R_OK | os.W_OK | os.X_OK, dir_fd=parent)


def _same(folder: int, name: str, other_folder: int, other_name: str) -> bool:
    places = [(folder, name), (other_folder, other_name)]
    ours, theirs = (os.lstat(name, dir_fd=fd) for fd, name in places)
    if (stat.S_IFMT(ours.st_mode), ours.st_size) != (stat.S_IFMT(theirs.st_mode), theirs.st_size):
        return False
    if theirs.st_mode & ~ours.st_mode & (stat.S_IRGRP | stat.S_IROTH):
        return False  # the one that would be left is open to more users
    if stat.S_ISLNK(ours.st_mode):
        return len({os.readlink(name, dir_fd=fd) for fd, name in places}) == 1
    with contextlib.suppress(PermissionError), contextlib.ExitStack() as stack:
        one, two = (stack.enter_context(open(os.open(name, os.O_RDONLY, dir_fd=fd), "rb")) for fd, name in places)
        while (block := one.read(_BLOCK)) == two.read(_BLOCK):
            if not block:
                return True
    return False
