"""Turn the holder of a working copy into a kept folder, which has only what the ranks made or changed.

The shepherd does this at its job's end. If it has died, the next fetch does. So an index of what we put in the holder
is on disk before any rank starts, and each step here can be repeated after a crash in the middle of it.
"""

import contextlib
import fcntl
import json
import os
import stat
import time
from pathlib import Path
from typing import Self

import msgspec

from mpj.daemon.staging import kept_files, trees
from mpj.host import cleanup

PARENT = "_parent"  # in a kept folder, it stands for `..`
_FORMAT = 1
_Path = tuple[str, ...]  # within the holder
_Version = tuple[int, int, int, int]


class _Index(msgspec.Struct):
    version: int = _FORMAT
    root: _Path = ()  # of the working copy
    ours: dict[str, _Version | None] = {}  # by path; None for a folder


class Holder(contextlib.AbstractContextManager["Holder"]):
    """Its index stays locked until it is closed, or its process dies. Its methods block, and raise OSError."""

    def __init__(self, kept: Path, flags: int = 0) -> None:
        """Raises BlockingIOError if another process has it."""
        self.kept = kept.parent.resolve() / kept.name
        self.path = kept_files.beside(self.kept, kept_files.WORKING)
        self._index_path = kept_files.beside(self.kept, kept_files.INDEX)
        self._file = open(os.open(self._index_path, os.O_RDWR | flags, 0o600), "r+b")  # noqa: SIM115
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise
        except OSError:  # a file system without locks
            pass

    @classmethod
    def create(cls, kept: Path) -> Self:
        kept_files.make_private_parent(kept)
        holder = cls(kept, os.O_CREAT | os.O_EXCL)
        try:
            holder.path.mkdir(0o700)
        except OSError:
            holder._index_path.unlink()
            raise
        return holder

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # an index for which there was no room
            self._file.close()

    def write_index(self, root: Path) -> None:
        """Record all that is in the holder as ours. While the index is empty, no rank has run."""
        with trees.opened(str(self.path)) as top:
            ours = {"/".join(item.path): _version(item.status) for item in trees.walk(top)}
        index = _Index(root=root.relative_to(self.path).parts, ours=ours)
        rest = memoryview(json.dumps(msgspec.to_builtins(index)).encode())  # json can carry names that are not UTF-8
        try:
            while rest:
                rest = rest[os.write(self._file.fileno(), rest) :]
            os.fsync(self._file.fileno())
        except OSError:
            self._file.truncate(0)
            raise
        with trees.opened(str(self.path.parent)) as parent:
            trees.sync_folder(parent)

    def settle(self, keep_folders: bool) -> int:
        """Returns how many files are kept. With none, `keep_folders` says whether new, empty folders are."""
        self._file.seek(0)
        index = _parsed(self._file.read())
        files = 0
        if index and trees.is_folder(self.path):
            self.path.chmod(0o700)
            with trees.opened(str(self.path)) as top:
                wanted = self._redirect_links(top, index)
                files, folders = _prune(top, index, wanted)
            if files or (folders and keep_folders):
                self._move_out(index.root)
        cleanup.remove_tree(str(self.path))
        self._index_path.unlink(missing_ok=True)
        return files

    def _redirect_links(self, top: int, index: _Index) -> set[_Path]:
        """Make the ranks' links hold in the kept folder. Returns what they lead to, which is kept with them."""
        new_targets, wanted = {}, set()
        for item in trees.walk(top):
            if stat.S_ISLNK(item.status.st_mode) and _is_result(item, index):
                target = os.readlink(item.name, dir_fd=item.folder)
                new, end = self._redirected(item.path, target, index.root)
                wanted.add(end)
                if new != os.path.normpath(target):
                    new_targets[item.path] = new
        for item in trees.walk(top) if new_targets else ():
            if item.path in new_targets:
                temporary = f".mpj-link-{os.urandom(6).hex()}"
                os.symlink(new_targets[item.path], temporary, dir_fd=item.folder)
                os.rename(temporary, item.name, src_dir_fd=item.folder, dst_dir_fd=item.folder)
        return wanted

    def _redirected(self, link: _Path, target: str, root: _Path) -> tuple[str, _Path]:
        """A link's target in the kept folder, and the path at which it ends in the holder, if it does."""
        written = self.path.joinpath(*link[:-1], target)
        end = Path(os.path.realpath(written))
        if not end.is_relative_to(self.path):
            return target if os.path.isabs(target) else str(end), ()
        if not (end.is_relative_to(self.path.joinpath(*root)) or os.path.exists(end)):
            return str("/" / end.relative_to(self.path)), ()
        step = Path(os.path.normpath(written))  # which may be another link
        if not step.is_relative_to(self.path) or os.path.realpath(step) != str(end):
            step = end
        destination = Path("/", *_kept_path(step.relative_to(self.path).parts, root))
        return os.path.relpath(destination, Path("/", *_kept_path(link[:-1], root))), end.relative_to(self.path).parts

    def _move_out(self, root: _Path) -> None:
        """Move the copy to the kept folder's place, and what is in each folder above it into one more PARENT."""
        for depth in range(len(root), -1, -1):
            source = self.path.joinpath(*root[:depth])
            if os.path.realpath(source) != str(source) or not source.is_dir():  # ranks may have moved or replaced it
                continue
            if depth == len(root) and not os.path.lexists(self.kept):
                source.chmod(0o700)
                source.rename(self.kept)
                continue
            if os.listdir(source):
                with trees.opened(str(source)) as ours, trees.opened(str(self._place(len(root) - depth))) as kept:
                    trees.Merge("above").run(ours, kept)
            cleanup.remove_tree(str(source))

    def _place(self, levels_up: int) -> Path:
        """Make the folder for what was written so many levels above the copy."""
        place = self.kept
        place.mkdir(0o700, exist_ok=True)
        for _ in range(levels_up):
            choices = (place / name for name in trees.names(PARENT, "above", is_folder=True))
            place = next(path for path in choices if trees.is_folder(path) or not os.path.lexists(path))
            place.mkdir(exist_ok=True)
        return place


def _parsed(text: bytes) -> _Index | None:
    """None for the empty index of a job whose ranks never started."""
    if not text:
        return None
    try:
        index = msgspec.convert(json.loads(text), _Index)
    except (ValueError, msgspec.ValidationError):
        return _Index()  # by which all is the ranks'
    return index if index.version == _FORMAT else _Index()


def measure(kept: Path) -> tuple[int, int]:
    """How many bytes the ranks have written, and in how many files and links. Their job may still run."""
    try:
        index = _parsed(kept_files.beside(kept, kept_files.INDEX).read_bytes())
    except FileNotFoundError:
        index = _Index()
    size = files = 0
    for folder, ours in [(kept, _Index()), (kept_files.beside(kept, kept_files.WORKING), index)]:
        if ours and trees.is_folder(folder):
            with trees.opened(str(folder)) as top:
                for item in trees.walk(top):
                    if _is_result(item, ours) and not stat.S_ISDIR(item.status.st_mode):
                        size += item.status.st_size * stat.S_ISREG(item.status.st_mode)
                        files += 1
    return size, files


def recover(kept: Path, seconds: float) -> None:
    """Make sure that a kept folder is there and whole. A job that is still ending is given so many `seconds`."""
    deadline = time.monotonic() + seconds
    while problem := _try_to_recover(kept):
        if time.monotonic() >= deadline:
            raise OSError(problem)
        time.sleep(0.05)
    kept_files.make_private_parent(kept)
    kept.mkdir(0o700, exist_ok=True)


def _try_to_recover(kept: Path) -> str | None:
    """Settle a holder that has been abandoned. Returns why that cannot be done yet."""
    try:
        holder = Holder(kept)
    except BlockingIOError:
        return "the job has not ended there"
    except FileNotFoundError:
        working = kept_files.beside(kept, kept_files.WORKING)
        if trees.is_folder(working) and not os.path.lexists(kept):  # somebody has deleted the index
            working.rename(kept)
        return None
    with holder:
        if pid := _process_in(holder.path):
            return f"process {pid} still works in the job's folder"
        holder.settle(keep_folders=True)
    return None


def _process_in(folder: Path) -> str | None:
    """A process that has outlived its shepherd, and may yet write."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if Path(os.readlink(f"/proc/{pid}/cwd")).is_relative_to(folder):
                return pid
    return None


def _prune(top: int, index: _Index, wanted: set[_Path]) -> tuple[int, int]:
    """Remove all but what the ranks made or changed. Returns how many files and new folders are left."""
    files = folders = 0
    for item in trees.walk(top, folders_last=True):
        is_kept = _is_result(item, index) or item.path in wanted
        if not stat.S_ISDIR(item.status.st_mode):
            files += is_kept
            if not is_kept:
                os.unlink(item.name, dir_fd=item.folder)
        elif is_kept:
            folders += 1
        else:
            with contextlib.suppress(OSError):  # it holds results
                os.rmdir(item.name, dir_fd=item.folder)
    return files, folders


def _is_result(item: trees.Item, index: _Index) -> bool:
    mode, name = item.status.st_mode, "/".join(item.path)
    if "__pycache__" in item.path[_shared(item.path, index.root) :]:
        return False
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
        return False
    return name not in index.ours or index.ours[name] != _version(item.status)


def _version(status: os.stat_result) -> _Version | None:
    """What changes with a file. A program can set the time of modification back, but not the time of change."""
    if stat.S_ISDIR(status.st_mode):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _kept_path(path: _Path, root: _Path) -> _Path:
    """Where a path of the holder is in the kept folder."""
    shared = _shared(path, root)
    return (PARENT,) * (len(root) - shared) + path[shared:]


def _shared(path: _Path, other: _Path) -> int:
    """How many names two paths have in common at their start."""
    differences = (depth for depth, (one, two) in enumerate(zip(path, other, strict=False)) if one != two)
    return next(differences, min(len(path), len(other)))
