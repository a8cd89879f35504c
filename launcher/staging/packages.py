"""Keep installed packages in the cache, one entry for each, and pack them for a node that lacks them.

An entry is what a node makes of the tar file: `site/packages/` has what goes in site-packages, and `site/prefix/` the
rest, such as commands. So a node on this machine finds it there already.
"""

import csv
import hashlib
import os
import re
import shutil
import tarfile
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from mpj.core import disk
from mpj.core.errors import BROKEN, UserError
from mpj.core.limits import MAX_CODE
from mpj.core.spec import Payload
from mpj.daemon.staging.cache import Cache, Manifest
from mpj.daemon.staging.environments import PLAIN_SHEBANG

_OF_ONE_INSTALL = {"REQUESTED", "uv_cache.json", "uv_build.json"}  # which would change the digest
# In every entry, so that none has the digest of one that earlier releases let jobs write to.
_FORMAT = "2\n"
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python[\d.]*t?\n")


def store(cache: Cache, prefix: Path, info: Path, stop: threading.Event) -> Payload:
    """Cache the package whose .dist-info folder is `info`, which uv has installed in `prefix`."""
    with (info / "RECORD").open(encoding="utf-8", newline="") as record:
        paths = {Path(os.path.normpath(info.parent / row[0])) for row in csv.reader(record) if row}
    if info / "METADATA" not in paths or not info.is_relative_to(prefix):
        raise UserError(f"uv's record of the files of {info.stem} does not match what is in {prefix}", BROKEN)
    with cache.building(stop) as folder:
        (folder / "site").mkdir()
        (folder / "site/format").write_text(_FORMAT)
        for path in paths:
            if path.is_relative_to(prefix) and path.is_file() and not _is_incidental(path, info):
                part, base = ("packages", info.parent) if path.is_relative_to(info.parent) else ("prefix", prefix)
                if path.parent == prefix / "bin" and (shebang := _SHEBANG.match(content := path.read_bytes())):
                    path.write_bytes(PLAIN_SHEBANG + content[shebang.end() :])
                _link(path, folder / "site" / part / path.relative_to(base))
        digest = _Digest()
        _write_tar(_files(folder / "site"), digest, stop)  # type: ignore[arg-type]
        name = info.name.removesuffix(".dist-info").replace("-", "==", 1)
        if digest.size > MAX_CODE:
            raise UserError(f"{name} is past the limit of {MAX_CODE >> 30} GiB for one package")
        cache.publish(folder, digest.hash.hexdigest(), Manifest(digest.size), stop)
    return Payload(name, digest.hash.hexdigest(), digest.size)


def pack(cache: Cache, package: Payload, stop: threading.Event) -> BinaryIO:
    """The tar file of a package that this process has stored or uses."""
    return pack_files(_files(cache.folder / package.digest / "site"), stop=stop)


def pack_files(files: Mapping[str, Path], folder: str = ".", stop: threading.Event | None = None) -> BinaryIO:
    """A tar file with these files under these names, and one more folder. The same content gives the same bytes."""
    with disk.writing_temporary(tempfile.gettempdir()):
        file = tempfile.TemporaryFile()  # noqa: SIM115
        _write_tar(files, file, stop or threading.Event(), folder)
        file.flush()
    return file


def _link(source: Path, target: Path) -> None:
    """Hard-link a file, or copy it where that cannot be done."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _is_incidental(path: Path, info: Path) -> bool:
    return "__pycache__" in path.parts or (path.parent == info and path.name in _OF_ONE_INSTALL)


def _files(folder: Path) -> dict[str, Path]:
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


def _write_tar(files: Mapping[str, Path], file: BinaryIO, stop: threading.Event, folder: str = ".") -> None:
    folders = {str(parent) for name in [*files, f"{folder}/-"] for parent in Path(name).parents[:-1]}
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.copybufsize = 1 << 20  # type: ignore[attr-defined]
        for name in sorted(folders | files.keys()):
            if stop.is_set():
                raise InterruptedError
            member = tarfile.TarInfo(name)
            if name in folders:
                member.type = tarfile.DIRTYPE
                archive.addfile(member)
                continue
            with files[name].open("rb") as content:
                status = os.fstat(content.fileno())
                member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
                archive.addfile(member, content)


class _Digest:
    """A file that keeps only the hash and the size of what is written to it."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes) -> None:
        self.hash.update(data)
        self.size += len(data)

    def tell(self) -> int:
        return self.size
