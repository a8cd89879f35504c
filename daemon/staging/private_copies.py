"""Lend a job a copy of cached files, so that what it writes there reaches no other job.

File modes would not stop root, or an owner who changes them. So each copy is an entry of the cache that one job uses at
a time, and jobs that overlap have one each. The next job gets a copy only if its files are as they were made, and
otherwise a new one. Nodes that share a cache share their job's copy.
"""

import contextlib
import errno
import fcntl
import hashlib
import itertools
import os
import re
import shutil
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

from mpj.core.errors import BROKEN, UserError
from mpj.daemon.staging.cache import Cache, Manifest

_USER = "mpjrun-user"  # has the id of the job that last took the copy, and is locked while that runs
_STATE = "mpjrun-state"  # has a digest of the files' state when they were made
_MANIFEST = "manifest.json"
_NOT_CONTENT = (_MANIFEST, _USER, _STATE)
_FICLONE = 0x40049409
_LIBRARY = re.compile(r"\.(so(\.\d+)*|a)$")
_LARGE = 1 << 20


class Loan:
    """One job's search for a copy of `content`, which is a digest. Its methods block."""

    def __init__(self, cache: Cache, content: str, job_id: str) -> None:
        self._cache, self._content, self._job = cache, content, job_id.encode()
        self.digest = ""  # the name of the job's copy, once `find` has run

    @contextlib.contextmanager
    def turn(self, stop: threading.Event) -> Iterator[None]:
        """Call `find` and `publish` in this context, so that no two jobs choose one copy."""
        with self._cache.only_builder(self._name("turn"), stop):
            yield

    def find(self, stop: threading.Event) -> Path | None:
        """A copy that is now the job's until this process ends, or None if one must be made."""
        for number in itertools.count():
            self.digest = self._name(str(number))
            entry = self._cache.folder / self.digest
            try:
                is_free = _is_free(entry)
            except OSError:  # without locks, no copy is known to be free
                self.digest = self._name(self._job.decode())
                found = self._cache.use(self.digest, stop)
                return found[0] if found else None
            if is_free or _read(entry / _USER) == self._job:
                break
        if not self._cache.use(self.digest, stop):
            return None
        if is_free and _read(entry / _STATE) != _state(entry):
            self._cache.discard(self.digest, stop)
            return None
        self._hold(entry)
        return entry

    def publish(self, folder: Path, manifest: Manifest, stop: threading.Event) -> Path:
        """Make a folder that has been filled the job's copy."""
        (folder / _STATE).write_bytes(_state(folder))
        entry, _ = self._cache.publish(folder, self.digest, manifest, stop)
        self._hold(entry)
        return entry

    def _name(self, which: str) -> str:
        return hashlib.sha256(f"{self._content} {which}".encode()).hexdigest()

    def _hold(self, entry: Path) -> None:
        fd = os.open(entry / _USER, os.O_RDWR | os.O_CREAT, 0o600)  # never closed
        os.write(fd, self._job)
        os.ftruncate(fd, len(self._job))
        with contextlib.suppress(OSError):  # `find` copes with a file system that has no locks
            fcntl.flock(fd, fcntl.LOCK_SH)


def of_wheel(cache: Cache, entry: Path, job_id: str, stop: threading.Event) -> Path:
    """The job's copy of the entry in which a wheel is unpacked."""
    loan = Loan(cache, entry.name, job_id)
    with loan.turn(stop):
        found = loan.find(stop)
        if found:
            return found
        with cache.building(stop) as folder:
            parts = filter(Path.is_dir, entry.iterdir())
            size = sum(copy_tree(entry, part.name, folder / part.name, stop) for part in parts)
            return loan.publish(folder, Manifest(size), stop)


def copy_tree(entry: Path, part: str, target: Path, stop: threading.Event) -> int:
    """Add to `target` the files in one folder of an entry of the cache, and return their size."""
    source = entry / part
    size = 0
    for parent, folders, names in os.walk(source):
        folders[:] = [name for name in folders if name != "__pycache__"]
        there = target / os.path.relpath(parent, source)
        there.mkdir(parents=True, exist_ok=True)
        for name in names:
            if stop.is_set():
                raise InterruptedError
            (there / name).unlink(missing_ok=True)  # packages of one namespace may each bring its __init__.py
            if not _share(entry, Path(parent, name), there / name, stop):
                _copy(Path(parent, name), there / name)
            size += (there / name).stat().st_size
    return size


def _share(entry: Path, source: Path, target: Path, stop: threading.Event) -> bool:
    """Make a file read-only and link to it, if it is one to share. Returns whether that was done."""
    status = source.stat()
    if not _is_shareable(source.name, status.st_size):
        return False
    if status.st_mtime_ns > (entry / _MANIFEST).stat().st_mtime_ns:
        Cache().discard(entry.name, stop)
        raise UserError(f"an earlier job has written to {source}, which is now discarded; run this job again", BROKEN)
    try:
        source.chmod(status.st_mode & 0o555)
        os.link(source, target)
    except OSError:
        return False
    return True


def _copy(source: Path, target: Path) -> None:
    """Copy a file. Where the file system can, the two share their blocks until one is written."""
    with source.open("rb") as old, target.open("xb") as new:
        try:
            fcntl.ioctl(new, _FICLONE, old.fileno())
        except OSError:
            shutil.copyfileobj(old, new, _LARGE)
    shutil.copymode(source, target)


def _is_shareable(name: str, size: int) -> bool:
    """Whether a file is a large compiled library, which is worth sharing read-only. Root would write to it anyway."""
    return size >= _LARGE and bool(_LIBRARY.search(name)) and os.geteuid() != 0


def _is_free(entry: Path) -> bool:
    try:
        with (entry / _USER).open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EAGAIN):
            raise
        return error.errno == errno.ENOENT
    return True


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _state(folder: Path) -> bytes:
    """A digest that changes if a file is written, added or removed. Python checks its own bytecode."""
    digest = hashlib.sha256()
    left = [str(folder)]
    while left:
        try:
            children = sorted(os.scandir(left.pop()), key=lambda child: child.name)
        except PermissionError:
            return b"unreadable"
        for child in children:
            if child.name == "__pycache__" or (child.name in _NOT_CONTENT and child.path == f"{folder}/{child.name}"):
                continue
            status = child.stat(follow_symlinks=False)
            facts = [status.st_mode]
            if stat.S_ISDIR(status.st_mode):
                left.append(child.path)
            else:
                # No program can set a ctime, but each new link to a file changes it.
                changed = 0 if _is_shareable(child.name, status.st_size) else status.st_ctime_ns
                facts += [status.st_size, status.st_mtime_ns, changed]
            digest.update(os.fsencode(f"{child.path.removeprefix(str(folder))}\0{facts}"))
    return digest.hexdigest().encode()
