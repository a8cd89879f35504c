"""Make what `mpjboot --install` sends to a host: a venv with this mpjrun, as a layer over the host's interpreter.

The dependencies are our own installed copies if all of those would run there. Otherwise uv gets them here, for the
host's platform. The host only unpacks a tar file, so it needs no pip, no venv module and no index.
"""

import functools
import hashlib
import io
import os
import sys
import sysconfig
import tarfile
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from packaging.requirements import Requirement

from mpj.core import disk
from mpj.core.environment import Interpreter, Platform, Requirements
from mpj.core.errors import USAGE, UserError
from mpj.daemon.staging import environments
from mpj.launcher.staging import own_packages
from mpj.launcher.staging.resolution import Resolution

_FORMAT = 1
_NOT_OF_PYTHON = ("site-packages", "dist-packages", "test", "idlelib", "tkinter", "turtledemo", "ensurepip")
_Files = dict[str, Path | bytes]  # by name, a file or its content


class Bundle(NamedTuple):
    name: str  # a digest of its content
    pack: Callable[[], BinaryIO]  # makes the tar file, the first time


class Bundles:
    """Its methods block, and must be called one at a time. Hosts that are alike get the same Bundle."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._scripts = own_packages.mpjrun().entry_points.select(group="console_scripts")
        self.commands = sorted(self._scripts.names)
        self._contents: dict[tuple[Platform, str], tuple[_Files, str]] = {}
        self._made: dict[tuple[str, str], Bundle] = {}

    def of_mpjrun(self, host: str, base: Interpreter, installs: str, stop: threading.Event) -> Bundle:
        """The venv for this interpreter, which will be a folder in `installs`."""
        if (kind := (base.platform, base.packages)) not in self._contents:
            files = self._dependencies(host, *kind, stop) | _mpjrun(base.packages)
            self._contents[kind] = files, _digest(files)
        files, digest = self._contents[kind]
        name = _digest({"": ascii((_FORMAT, digest, installs, base.base, base.sites, base.library)).encode()})
        pack = functools.cache(lambda: self._pack_venv(files, base, Path(installs, name)))
        return self._made.setdefault((installs, name), Bundle(name, pack))

    def of_python(self) -> Bundle:
        """The interpreter that we run on, without its packages."""
        if ("", "") not in self._made:
            files = _python()
            self._made["", ""] = Bundle(_digest(files), functools.cache(lambda: _pack(files)))
        return self._made["", ""]

    def _dependencies(self, host: str, platform: Platform, site: str, stop: threading.Event) -> _Files:
        wanted = own_packages.requirements(platform)
        ours = own_packages.closure(wanted, platform)
        copies = [package and own_packages.portable_files(package, platform, site) for package in ours.values()]
        if all(copies):
            return {name: path for files in copies if files for name, path in files.items()}
        pins = [f"{name}=={package.version}" for name, package in ours.items() if package]
        try:
            return self._by_uv(host, platform, site, wanted, pins, stop)
        except UserError as error:
            if error.status != USAGE:
                raise
        return self._by_uv(host, platform, site, wanted, [], stop)  # one of our versions has no wheel for the host

    def _by_uv(
        self,
        host: str,
        platform: Platform,
        site: str,
        wanted: list[Requirement],
        pins: list[str],
        stop: threading.Event,
    ) -> _Files:
        texts = {"mpjrun.txt": "\n".join(["-c ours.txt", *map(str, wanted)]), "ours.txt": "\n".join(sorted(pins))}
        mpi = platform.mpi or ("openmpi" if any(need.name == "openmpi" for need in wanted) else "mpich")
        resolution = Resolution(Requirements(files=texts, roots=["mpjrun.txt"]), {}, os.environ, ".", mpi, self._show)
        files: _Files = {}
        for package in resolution.packages(host, platform, None, stop):
            entry = resolution.cache.folder / package.digest / "site"
            files.update(
                (f"{site}/{path.relative_to(entry / 'packages')}", path) for path in _files(entry / "packages")
            )
            if package.name.partition("==")[0].replace("_", "-") in own_packages.MPI_LIBRARIES:
                files.update((str(path.relative_to(entry / "prefix")), path) for path in _files(entry / "prefix"))
        return files

    def _pack_venv(self, files: _Files, base: Interpreter, final: Path) -> BinaryIO:
        with disk.writing_temporary(tempfile.gettempdir()), tempfile.TemporaryDirectory() as temporary:
            (commands := Path(temporary, "bin")).mkdir()
            for script in self._scripts:
                body = f"from {script.module} import {script.attr}\n\n{script.attr}()\n"
                (commands / script.name).write_bytes(environments.PLAIN_SHEBANG + body.encode())
            environments.build(Path(temporary), final, base, [], threading.Event())
            if base.library and not base.library.startswith(("/lib", "/usr/lib")):  # mpi4py would not look there
                setting = f"os.environ.setdefault('MPI4PY_LIBMPI', {base.library!a})"
                line = f"import os, sys; sys.prefix == {str(final)!a} and {setting}\n"
                Path(temporary, base.packages, "mpjrun-mpi.pth").write_text(line)
            made = {str(path.relative_to(temporary)): path for path in _files(Path(temporary))}
            links = {name: os.readlink(path) for name, path in made.items() if path.is_symlink()}
            return _pack(files | {name: path for name, path in made.items() if name not in links}, links)


def _mpjrun(site: str) -> _Files:
    package = own_packages.mpjrun()
    files: _Files = {f"{site}/{name}": path for name, path in own_packages.mpjrun_files().items()}
    about = package.read_text("METADATA") or package.read_text("PKG-INFO")
    for name, text in {"METADATA": about, "entry_points.txt": package.read_text("entry_points.txt")}.items():
        files[f"{site}/mpjrun-{package.version}.dist-info/{name}"] = (text or "").encode()
    return files


def _python() -> _Files:
    stdlib = Path(os.__file__).parent
    skip = [*_NOT_OF_PYTHON, *(path.name for path in stdlib.glob("config-*"))]
    files: _Files = dict(own_packages.tree(stdlib, f"{stdlib.parent.name}/{stdlib.name}", skip))
    folder = sysconfig.get_config_var("LIBDIR")
    if (library := Path(folder, sysconfig.get_config_var("INSTSONAME"))).is_file() and ".so" in library.name:
        files[f"lib/{library.name}"] = library
    # A build such as pyenv's finds its libpython by a full path. One that is relative to the executable is shorter.
    old, new = b"\0" + os.fsencode(folder) + b"\0", b"\0$ORIGIN/../lib\0"
    content = Path(sys.executable).read_bytes()
    files["bin/python"] = content.replace(old, new.ljust(len(old), b"\0"), 1) if len(old) >= len(new) else content
    return files


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_symlink() or path.is_file()]


def _open(content: Path | bytes) -> BinaryIO:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def _digest(files: _Files) -> str:
    """What an installer notes about one installation does not count."""
    digest = hashlib.sha256()
    for name in sorted(files):
        if ".dist-info/" not in name or name.endswith(("/METADATA", "/entry_points.txt")):
            with _open(files[name]) as file:
                digest.update(os.fsencode(name) + hashlib.sha256(file.read()).digest())
    return digest.hexdigest()[:16]


def _pack(files: _Files, links: dict[str, str] | None = None) -> BinaryIO:
    with disk.writing_temporary(tempfile.gettempdir()):
        packed = tempfile.TemporaryFile()  # noqa: SIM115
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                is_command = name.startswith("bin/") or (isinstance(content, Path) and os.access(content, os.X_OK))
                with _open(content) as file:
                    member.size, member.mode = file.seek(0, os.SEEK_END), 0o755 if is_command else 0o644
                    file.seek(0)
                    archive.addfile(member, file)
            for name, target in (links or {}).items():
                member = tarfile.TarInfo(name)
                member.type, member.linkname = tarfile.SYMTYPE, target
                archive.addfile(member)
        packed.flush()
    return packed
