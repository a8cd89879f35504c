"""Decide the packages for each platform of a job's nodes, and get them into this machine's cache.

The first platform decides the versions, and every later one must take the same. The answer is cached under a digest
of all that went into it, so a second run does not start uv. An answer that depends on a source tree, a
repository or a URL is not cached, since only uv can tell whether those have changed.
"""

import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from mpj.core.environment import Platform, Requirements
from mpj.core.errors import BROKEN, UserError, reason
from mpj.core.spec import Payload
from mpj.daemon.staging.cache import Cache, Manifest
from mpj.launcher.staging import index_settings

_FORMAT = 2
_ANSWER = "packages.json"
_ARCHIVES = (".whl", ".gz", ".zip", ".html")
_State = tuple[str, int, int, int]  # a file's name, size, mtime and ctime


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
        more, self._flags = index_settings.for_uv(environ, self._cwd, wanted.settings)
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
        local_files = self._local_files()
        key = self._key(platform, local_files)
        if (packages := self._cached(key, stop)) is not None:
            return packages
        self._show("resolving the requirements")
        with self.cache.only_builder(key, stop):
            if (packages := self._cached(key, stop)) is not None:
                return packages
            from mpj.launcher.staging.installation import Installation  # slow to import, and a second run needs none

            with self.cache.building(stop) as folder:
                work = Installation(folder.resolve(), self._wanted, self._environ, self._cwd, self._show, stop)
                work.require(self._wheels, self._pins, platform, self._mpi)
                work.refresh(_package_names(local_files))
                packages = work.run(self.cache, self._flags, platform, python)
            if not (work.has_direct_sources or _reads_other_files(self._wanted)):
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

    def _key(self, platform: Platform, local_files: list[_State]) -> str:
        texts = [*self._wanted.files.values(), *self._options()]
        used = [self._environ.get(name) for text in texts for name in re.findall(r"\$\{(\w+)\}", text)]
        content = (
            (_FORMAT, sys.version_info[:2], platform, self._mpi, sorted(self._pins), self._wanted),
            (sorted(wheel.digest for wheel in self._wheels), self._variables(), used, self._flags),
            (index_settings.uv_files(self._environ, self._cwd), local_files),
        )
        return hashlib.sha256(ascii(content).encode()).hexdigest()

    def _variables(self) -> list[tuple[str, str]]:
        return sorted(item for item in self._environ.items() if item[0].startswith("UV_"))

    def _options(self) -> list[str]:
        return [self._wanted.settings or "", *(value for _, value in self._variables())]

    def _local_files(self) -> list[_State]:
        """The archives and files of constraints on this machine that uv may read."""
        words = [word for text in self._wanted.files.values() for word in _words(os.path.expandvars(text))]
        paths = [word for word in words if "/" in word or word.endswith(_ARCHIVES)]
        paths += [word for text in self._options() for word in _words(text)]
        for content in index_settings.uv_files(self._environ, self._cwd):
            paths += _find_links(os.fsdecode(content))
        named = sorted({os.path.join(self._cwd, path) for path in paths})
        return [state for path in [*self._wanted.find_links, *named] for state in _states(path)]


def _package_names(local_files: list[_State]) -> set[str]:
    pattern = re.compile(r"([A-Za-z0-9][\w.-]*?)(?<![_.-])-\d.*\.(whl|gz|zip)", re.ASCII)
    matches = (pattern.fullmatch(name) for name, *_ in local_files)
    return {match[1] for match in matches if match}


def _reads_other_files(wanted: Requirements) -> bool:
    """Whether uv will read a project, or a requirements file of which the job has no copy."""
    pattern = r'(?m)^\s*(-[rc]|--requirement|--constraint)[\s=]*(\w+://|\$)|"sources" = .*"path" = '
    return bool(wanted.projects or wanted.originals) or any(re.search(pattern, text) for text in wanted.files.values())


def _words(text: str) -> list[str]:
    """The words of a file or a setting, as paths. Some may name an archive, constraints or a folder of wheels."""
    quoted = re.findall(r"""['"]((?:/|file:)[^'"\n]*)['"]""", text)
    words = [*quoted, *re.findall(r"""[^\s,='"\0]+""", text)]
    return [unquote(word.removeprefix("file://")) if word.startswith("file://") else word for word in words]


def _find_links(settings: str) -> list[str]:
    return [word for places in re.findall(r"find-links\s*=\s*\[([^]]*)", settings) for word in _words(places)]


def _states(path: str) -> list[_State]:
    """Enough of a file, or of the archives in a folder, to tell that it has changed."""
    try:
        inside = [each for each in Path(path).iterdir() if each.suffix in _ARCHIVES]
    except (OSError, ValueError):
        inside = [Path(path)]
    found = ((each, each.stat()) for each in sorted(inside) if os.path.isfile(each))
    return [(each.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for each, status in found]
