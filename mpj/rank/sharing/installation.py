"""Telling the standard library, installed packages and the user's own code apart, and noticing changed files."""

from __future__ import annotations

import _imp
import os
import sys

from ...host import linux
from .units import INSTALLED, OWN, STANDARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Sequence

# On a first run these are shared if the program begins with them, wherever they are installed.
WELL_KNOWN = frozenset({"numpy", "scipy", "pandas", "matplotlib"})
STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_stat = os.stat
_targets: dict[str, bool] = {}
_START_PATH = set(sys.path)


def find(name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
    """Where an import would find a module. Unlike importlib.util.find_spec, it imports no parent."""
    specs = (finder.find_spec(name, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next(filter(None, specs), None)


def is_standard(spec: ModuleSpec) -> bool:
    origin = spec.origin or ""
    inside = origin.startswith(STANDARD_FOLDER) and "-packages" + os.sep not in origin
    return inside or origin in ("built-in", "frozen") or "lib-dynload" in origin


def kind_of(spec: ModuleSpec) -> str:
    """STANDARD, INSTALLED or OWN. An editable install lies outside the installation, and so is the user's own."""
    if is_standard(spec):
        return STANDARD
    places = [spec.origin] if spec.has_location and spec.origin else list(spec.submodule_search_locations or ())
    if spec.name.partition(".")[0] in WELL_KNOWN and ("." in spec.name or spec.submodule_search_locations):
        return INSTALLED
    return INSTALLED if all(map(is_installed, places)) else OWN


def is_installed(path: str) -> bool:
    path += os.sep
    if "/site-packages/" in path or "/dist-packages/" in path or path.startswith(STANDARD_FOLDER):
        return True
    return any(path.startswith(folder + os.sep) and _is_target(folder) for folder in _START_PATH)


def _is_target(folder: str) -> bool:
    """Whether `pip install --target` has filled this folder of PYTHONPATH. An unpacked wheel names no installer."""
    if folder not in _targets:
        _targets[folder] = False  # while it is being looked into
        records = [name for name in linux.names_in(folder or ".") if name.endswith(".dist-info")]
        _targets[folder] = any(version(os.path.join(folder, name, "INSTALLER")) for name in records)
    return _targets[folder]


def modules_in(folder: str) -> set[str]:
    """The names of the modules that an import might find in this folder."""
    return {name.partition(".")[0] for name in linux.names_in(folder or ".")}


def version(path: str, listed: bool = True) -> tuple[int, ...] | None:
    """A value that changes whenever the file does. For a folder that was not `listed`, only its inode counts."""
    try:
        return version_of(_stat(path), listed)
    except (OSError, ValueError):
        return None


def version_of(status: os.stat_result, listed: bool) -> tuple[int, ...]:
    if not listed and status.st_mode & 0o170000 == 0o040000:
        return (status.st_ino,)
    return status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size


def is_current(path: str, known: object) -> bool:
    return version(path, listed=not isinstance(known, tuple) or len(known) > 1) == known


def digest(value: object) -> bytes:
    """An 8-byte hash that is the same in every process. hashlib would take longer to import than it saves."""
    return checksum(repr(value).encode(errors="backslashreplace"))


def checksum(content: bytes) -> bytes:
    return _imp.source_hash(0, content)
