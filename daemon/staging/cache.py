"""The node's cache of unpacked code: a folder for each content digest.

An entry appears by rename, so it is whole or absent. A job holds a shared lock on the entries that it uses
and on one that it is building; whatever is unlocked may be removed. Entries are added, locked and removed only under
an exclusive lock on the whole cache.

Each lock is one byte of the file `code-1.lock`, chosen by the folder's name, and holds for all the nodes that share a
home over NFS. Where the file system has no such locks, an flock on the folder holds at least on this node.
"""

import contextlib
import errno
import fcntl
import os
import re
import struct
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import platformdirs

from mpj.core.errors import UserError
from mpj.host import cleanup

_FORMAT = 1
_PARTIAL = "partial-"
_ENTRY = re.compile(f"[0-9a-f]{{64}}|{_PARTIAL}.*")
_MANIFEST = "manifest.json"
_DEFAULT_MEGABYTES = 4096
_JOB_WAIT_SECONDS = 300  # for the cache's lock, whose holder may be removing gigabytes from a file server
_TRIM_WAIT_SECONDS = 10
_BUILD_WAIT_SECONDS = 900
_BUILDERS = 2**30  # where the bytes begin that are locked to build an entry
_F_OFD_SETLK = 37  # fcntl lacks the name in a Python that was built against glibc before 2.20
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)  # on this file system


class Manifest(msgspec.Struct, frozen=True):
    size: int
    scripts: dict[str, str] = {}  # a wheel's console scripts, as module:function


class Cache:
    """Its methods block. One that waits for the lock raises TimeoutError in the end, or as soon as `stop` is set."""

    def __init__(self) -> None:
        self.folder = platformdirs.user_cache_path("mpj").resolve() / f"code-{_FORMAT}"
        self._lock_file = self.folder.with_suffix(".lock")

    def use(self, digest: str, stop: threading.Event | None = None) -> tuple[Path, Manifest] | None:
        """The entry's folder and manifest, if it is cached. It is locked against eviction until this process ends."""
        entry = self.folder / digest
        with self._locked(_JOB_WAIT_SECONDS, stop):
            if not (manifest := _manifest(entry)):
                return None
            self._lock(entry, shared=True)
            os.utime(entry)
        return entry, manifest

    def temporary(self, stop: threading.Event | None = None) -> Path:
        """A folder that `trim` removes if this process ends without doing so."""
        with self._locked(_JOB_WAIT_SECONDS, stop):
            folder = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=self.folder))
            self._lock(folder, shared=True)
        return folder

    @contextlib.contextmanager
    def building(self, stop: threading.Event | None = None) -> Iterator[Path]:
        """A folder to fill and then `publish`."""
        partial = self.temporary(stop)
        try:
            yield partial
        finally:
            cleanup.remove_tree(str(partial))

    @contextlib.contextmanager
    def only_builder(self, digest: str, stop: threading.Event) -> Iterator[None]:
        """Wait while another job builds this entry. After a long time go on all the same, since it may be stopped."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        deadline = time.monotonic() + _BUILD_WAIT_SECONDS
        with open(os.open(self._lock_file, os.O_RDWR | os.O_CREAT, 0o600), "rb") as file:
            while time.monotonic() < deadline:
                try:
                    fcntl.fcntl(file, _F_OFD_SETLK, _span(_BUILDERS + _byte(digest), shared=False))
                    break
                except OSError as error:
                    if error.errno in _NO_LOCKS:
                        break
                    if not isinstance(error, BlockingIOError):
                        raise
                if stop.wait(0.02):
                    raise InterruptedError
            yield

    def discard(self, digest: str, stop: threading.Event) -> None:
        """Let the next `publish` replace an entry that has turned out to be of no use."""
        with self._locked(_JOB_WAIT_SECONDS, stop):
            (self.folder / digest / _MANIFEST).unlink(missing_ok=True)

    def publish(
        self, partial: Path, digest: str, manifest: Manifest, stop: threading.Event | None = None
    ) -> tuple[Path, Manifest]:
        (partial / _MANIFEST).write_bytes(msgspec.json.encode(manifest))
        entry = self.folder / digest
        with self._locked(_JOB_WAIT_SECONDS, stop):
            if not _manifest(entry):  # another job may have been quicker
                cleanup.remove_tree(str(entry))
                partial.rename(entry)
            self._lock(entry, shared=True)
            self._evict(_capacity())
        return entry, manifest

    def trim(self, capacity: float = float("inf")) -> int:
        """Remove abandoned builds, and the least recently used entries past `capacity`. Returns the bytes freed."""
        with self._locked(_TRIM_WAIT_SECONDS):
            return self._evict(capacity)

    def size(self) -> int:
        return sum(manifest.size for manifest in map(_manifest, self._entries()) if manifest)

    def _entries(self) -> list[Path]:
        """Our own folders, most recently used first. Whatever else somebody has put here is left alone."""
        used = {}
        for entry in self.folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):  # a job removes its own folder without the lock
                if not entry.is_symlink() and (_ENTRY.fullmatch(entry.name) or _manifest(entry)):
                    used[entry] = entry.stat().st_mtime
        return sorted(used, key=used.__getitem__, reverse=True)

    def _evict(self, capacity: float) -> int:
        freed = total = 0
        for entry in self._entries():
            manifest = _manifest(entry)
            size = manifest.size if manifest else 0
            total += size
            if not manifest or entry.name.startswith(_PARTIAL) or total >= capacity:
                with contextlib.suppress(OSError):
                    os.close(self._lock(entry, shared=False))
                    (entry / _MANIFEST).unlink(missing_ok=True)
                    cleanup.remove_tree(str(entry))
                    freed, total = freed + size, total - size
        return freed

    @contextlib.contextmanager
    def _locked(self, seconds: float, stop: threading.Event | None = None) -> Iterator[None]:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        deadline = time.monotonic() + seconds
        while True:
            try:
                fd = self._lock(self.folder, shared=False)
                break
            except BlockingIOError:
                if (stop or threading.Event()).wait(0.01) or time.monotonic() > deadline:
                    problem = f"its lock has been held for {seconds:g} s; is a job that uses it stopped?"
                    raise TimeoutError(problem) from None
        try:
            yield
        finally:
            os.close(fd)

    def _lock(self, folder: Path, shared: bool) -> int:
        """Lock the cache's folder or an entry until the descriptor is closed, or raise BlockingIOError."""
        span = _span(0 if folder == self.folder else _byte(folder.name), shared)
        fd = os.open(self._lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.fcntl(fd, _F_OFD_SETLK, span)  # unlike lockf's, it outlasts the closing of other descriptors
        except OSError as error:
            os.close(fd)
            if error.errno not in _NO_LOCKS:
                raise
            return _lock_on_this_node(folder, shared)
        return fd


def _lock_on_this_node(folder: Path, shared: bool) -> int:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            os.close(fd)
            raise
    return fd


def _byte(name: str) -> int:
    return 1 + zlib.crc32(os.fsencode(name)) % 2**30


def _span(byte: int, shared: bool) -> bytes:
    return struct.pack("hhqqi4x", fcntl.F_RDLCK if shared else fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0)


def _manifest(entry: Path) -> Manifest | None:
    """None for an entry that is absent, damaged or half removed."""
    try:
        return msgspec.json.decode((entry / _MANIFEST).read_bytes(), type=Manifest)
    except (FileNotFoundError, NotADirectoryError, PermissionError, msgspec.DecodeError):
        return None


def _capacity() -> int:
    megabytes = os.environ.get("MPJ_CACHE_MB", str(_DEFAULT_MEGABYTES))
    if not megabytes.isdecimal():
        raise UserError(f"MPJ_CACHE_MB must be a number of megabytes, not '{megabytes}'")
    return int(megabytes) << 20
