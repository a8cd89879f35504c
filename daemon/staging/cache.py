"""The node's cache of unpacked code: a folder for each content digest.

An entry appears by rename, so it is whole or absent. A job holds a shared lock on the entries that it uses
and on one that it is building; whatever is unlocked may be removed.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
import platformdirs

from mpj.core.errors import UserError

_FORMAT = 1
_PARTIAL = "partial-"
_MANIFEST = "manifest.json"
_DEFAULT_MEGABYTES = 4096


class Manifest(msgspec.Struct, frozen=True):
    size: int
    scripts: dict[str, str] = {}  # a wheel's console scripts, as module:function


class Cache:
    def __init__(self) -> None:
        self.folder = platformdirs.user_cache_path("mpj") / f"code-{_FORMAT}"

    def use(self, digest: str) -> tuple[Path, Manifest] | None:
        """The entry's folder and manifest, if it is cached. It is locked against eviction until this process ends."""
        entry = self.folder / digest
        with self._locked():
            try:
                manifest = msgspec.json.decode((entry / _MANIFEST).read_bytes(), type=Manifest)
            except (FileNotFoundError, msgspec.DecodeError):
                shutil.rmtree(entry, ignore_errors=True)
                return None
            _lock(entry, fcntl.LOCK_SH)
            os.utime(entry)
        return entry, manifest

    def temporary(self) -> Path:
        """A folder that `trim` removes if this process ends without doing so."""
        with self._locked():
            folder = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=self.folder))
            _lock(folder, fcntl.LOCK_SH)
        return folder

    @contextlib.contextmanager
    def building(self) -> Iterator[Path]:
        """A folder to fill and then `publish`."""
        partial = self.temporary()
        try:
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def publish(self, partial: Path, digest: str, manifest: Manifest) -> tuple[Path, Manifest]:
        (partial / _MANIFEST).write_bytes(msgspec.json.encode(manifest))
        with self._locked():
            if not (self.folder / digest).exists():  # another job may have been quicker
                partial.rename(self.folder / digest)
            _lock(self.folder / digest, fcntl.LOCK_SH)
        self.trim(_capacity())
        return self.folder / digest, manifest

    def trim(self, capacity: float = float("inf")) -> int:
        """Remove abandoned builds, and the least recently used entries past `capacity`. Returns the bytes freed."""
        freed = total = 0
        with self._locked():
            for entry in sorted(self.folder.iterdir(), key=lambda entry: -entry.lstat().st_mtime):
                size = _size(entry)
                total += size
                if entry.name.startswith(_PARTIAL) or total >= capacity:
                    with contextlib.suppress(OSError):
                        os.close(_lock(entry, fcntl.LOCK_EX | fcntl.LOCK_NB))
                        (entry / _MANIFEST).unlink(missing_ok=True)
                        shutil.rmtree(entry)
                        freed, total = freed + size, total - size
        return freed

    def size(self) -> int:
        return sum(map(_size, self.folder.glob("*")))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        fd = _lock(self.folder, fcntl.LOCK_EX)
        try:
            yield
        finally:
            os.close(fd)


def _lock(folder: Path, how: int) -> int:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, how)
    except OSError:
        os.close(fd)
        raise
    return fd


def _size(entry: Path) -> int:
    try:
        return msgspec.json.decode((entry / _MANIFEST).read_bytes(), type=Manifest).size
    except (OSError, msgspec.DecodeError):
        return 0


def _capacity() -> int:
    megabytes = os.environ.get("MPJ_CACHE_MB", str(_DEFAULT_MEGABYTES))
    if not megabytes.isdecimal():
        raise UserError(f"MPJ_CACHE_MB must be a number of megabytes, not '{megabytes}'")
    return int(megabytes) << 20
