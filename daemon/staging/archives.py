"""Unpack a wheel or a shipped folder into a cache entry. Importable files go in its subfolder `site`."""

import configparser
import shutil
import sys
import tarfile
import threading
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.records import InvalidRecordEntry, RecordEntry
from installer.sources import WheelFile
from installer.utils import SCHEME_NAMES, Scheme, parse_entrypoints

from mpj.core.errors import UserError, reason
from mpj.core.limits import MAX_CODE
from mpj.daemon.staging.cache import Manifest

_BAD_WHEEL_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, FileExistsError, NotADirectoryError),
    *(InstallerError, InvalidRecordEntry, configparser.Error, KeyError, ValueError, AssertionError),
)


def unpack_wheel(name: str, file: BinaryIO, folder: Path, stop: threading.Event) -> Manifest:
    """Install a wheel into `folder`. Raises InterruptedError between files once `stop` is set."""
    try:
        with zipfile.ZipFile(file) as archive:
            for path in archive.namelist():
                _check_inside(path)
            size = sum(member.file_size for member in archive.infolist())  # zipfile reads no more than is declared
            _check_size(name, size)
            # The wheel may have been renamed, so its own folder says what it is.
            infos = {path.split("/")[0] for path in archive.namelist() if path.endswith(".dist-info/WHEEL")}
            infos = {info for info in infos if info.endswith(".dist-info")}
            if len(infos) != 1:
                raise ValueError(f"it has {len(infos)} .dist-info folders with a WHEEL file, not one")
            archive.filename = infos.pop().removesuffix(".dist-info") + "-py3-none-any.whl"
            wheel = WheelFile(archive)
            declared = "entry_points.txt" in wheel.dist_info_filenames
            entries = list(parse_entrypoints(wheel.read_dist_info("entry_points.txt"))) if declared else []
            installer.install(wheel, _Destination(folder, stop), {})
    except _BAD_WHEEL_ERRORS as error:
        raise UserError(f"{name} is not a valid wheel: {reason(error)}") from None
    return Manifest(size, {script: f"{module}:{attr}" for script, module, attr, kind in entries if kind == "console"})


def unpack_folder(name: str, file: BinaryIO, folder: Path, stop: threading.Event) -> Manifest:
    """Extract a tar file. Only folders and regular files are allowed, so no link can lead a later member outside."""
    size = 0
    file.seek(0)
    (folder / "site").mkdir()
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                if stop.is_set():
                    raise InterruptedError
                _check_inside(member.name)
                if not (member.isfile() or member.isdir()):
                    raise ValueError(f"{member.name} is neither a file nor a folder")
                _check_size(name, size := size + member.size)
                target = folder / "site" / member.name
                if not (content := archive.extractfile(member)):
                    target.mkdir(exist_ok=True)
                    if member.mode & 0o100:  # otherwise the packer has given it no mode
                        target.chmod(member.mode & 0o777 | 0o700)
                    continue
                with target.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
                target.chmod(member.mode & 0o777 | 0o400)
    except (tarfile.TarError, ValueError) as error:
        raise UserError(f"{name} cannot be unpacked: {error}") from None
    return Manifest(size)


def _check_size(name: str, size: int) -> None:
    if size > MAX_CODE:
        raise UserError(f"{name} unpacks to {size / 2**30:.1f} GiB, past the limit of {MAX_CODE >> 30} GiB")


def _check_inside(path: str) -> None:
    if path.startswith("/") or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path} would be written outside its folder")


class _Destination(SchemeDictionaryDestination):
    def __init__(self, folder: Path, stop: threading.Event) -> None:
        folders = {name: str(folder / ("site" if name.endswith("lib") else name)) for name in SCHEME_NAMES}
        super().__init__(dict(folders.items()), sys.executable, "posix")  # type: ignore[arg-type, unused-ignore]
        self._stop = stop

    def write_to_fs(self, scheme: Scheme, path: str, stream: BinaryIO, is_executable: bool) -> RecordEntry:
        if self._stop.is_set():
            raise InterruptedError
        _check_inside(path)  # a script's name does not come from the archive's index
        return super().write_to_fs(scheme, path, stream, is_executable)
