"""Decide the packages for each platform of a job's nodes, and get them into this machine's cache.

The first platform decides the versions, and every later one must take the same. The answer is cached under a digest
of all that went into it, so a second run does not start uv.
"""

import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from mpj.core.environment import Platform, Requirements
from mpj.core.errors import BROKEN, UserError, reason
from mpj.core.spec import Payload
from mpj.daemon.staging.cache import Cache, Manifest
from mpj.launcher.staging import index_settings

_FORMAT = 1
_ANSWER = "packages.json"


class Resolution:
    """Its methods block. It holds its packages in the cache until the process ends."""

    def __init__(
        self,
        wanted: Requirements,
        wheels: Mapping[Payload, BinaryIO],
        environ: Mapping[str, str],
        cwd: str,
        mpi: str,
        show: Callable[[str], None],
    ) -> None:
        """`wheels` come with the job, so only what they require is installed. All nodes need the library `mpi`."""
        self.cache = Cache()
        self._wanted, self._wheels, self._mpi, self._show = wanted, wheels, mpi, show
        self._cwd = cwd if os.path.isdir(cwd) else "/"
        more, self._flags = index_settings.for_uv(environ, self._cwd)
        self._environ = {**environ, **more}
        self._pins: set[str] = set()
        self._found: dict[Platform, list[Payload]] = {}

    def packages(self, host: str, platform: Platform, python: str | None, stop: threading.Event) -> list[Payload]:
        """`python` is the node's interpreter, if it is on this machine."""
        if platform.mpi and platform.mpi != self._mpi:
            platform = replace(platform, mpi="", mpi4py="")
        try:
            if platform not in self._found:
                self._found[platform] = self._cached_or_new(platform, python, stop)
                self._pins.update(package.name for package in self._found[platform])
        except UserError as error:
            raise UserError(f"cannot install for {host} ({platform}): {error.message}", error.status) from None
        except OSError as error:
            where = f"{self.cache.folder} on {os.uname().nodename}"
            raise UserError(f"cannot keep the packages in {where}: {reason(error)}", BROKEN) from None
        return self._found[platform]

    def _cached_or_new(self, platform: Platform, python: str | None, stop: threading.Event) -> list[Payload]:
        key = self._key(platform)
        if (packages := self._cached(key, stop)) is not None:
            return packages
        self._show("resolving the requirements")
        with self.cache.only_builder(key, stop):
            if (packages := self._cached(key, stop)) is not None:
                return packages
            from mpj.launcher.staging.installation import Installation  # slow to import, and a second run needs none

            with self.cache.building(stop) as folder:
                work = Installation(folder, self._wanted, self._environ, self._cwd, self._show, stop)
                work.require(self._wheels, self._pins, platform, self._mpi)
                packages = work.run(self.cache, self._flags, platform, python)
            if not self._wanted.projects:  # whose files may change
                self.cache.discard(key, stop)
                with self.cache.building(stop) as folder:
                    size = (folder / _ANSWER).write_bytes(msgspec.json.encode(packages))
                    self.cache.publish(folder, key, Manifest(size), stop)
        return packages

    def _cached(self, key: str, stop: threading.Event) -> list[Payload] | None:
        try:
            packages = msgspec.json.decode((self.cache.folder / key / _ANSWER).read_bytes(), type=list[Payload])
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        is_whole = all(self.cache.use(package.digest, stop) for package in packages)
        return packages if is_whole and self.cache.use(key, stop) else None

    def _key(self, platform: Platform) -> str:
        settings = sorted(item for item in self._environ.items() if item[0].startswith("UV_"))
        texts = [*self._wanted.files.values(), *(value for _, value in settings)]
        named = sorted({os.path.join(self._cwd, word) for text in texts for word in _paths_in(text)})
        used = [self._environ.get(name) for text in texts for name in re.findall(r"\$\{(\w+)\}", text)]
        content = (
            (_FORMAT, sys.version_info[:2], platform, self._mpi, sorted(self._pins), self._wanted),
            (sorted(wheel.digest for wheel in self._wheels), settings, used, self._flags),
            (index_settings.uv_files(self._environ, self._cwd), list(map(_state, [*self._wanted.find_links, *named]))),
        )
        return hashlib.sha256(ascii(content).encode()).hexdigest()


def _paths_in(text: str) -> list[str]:
    """The words that may name a local archive, file of constraints or folder of wheels."""
    words = (quoted or word for quoted, word in re.findall(r"'(/[^'\n]*)'|([^\s,='\"]+)", text))
    return [word.removeprefix("file://") for word in words if "/" in word or word.endswith((".whl", ".tar.gz"))]


def _state(path: str) -> list[tuple[str, int, int]]:
    """Enough of a file, or of the archives in a folder, to tell that it has changed."""
    try:
        inside = [each for each in Path(path).iterdir() if each.suffix in (".whl", ".gz", ".zip", ".html")]
    except OSError:
        inside = [Path(path)]
    found = ((each, each.stat()) for each in sorted(inside) if os.path.isfile(each))
    return [(each.name, status.st_size, status.st_mtime_ns) for each, status in found]
