"""Find modules without importing them, tell the standard library and installed packages apart, and watch files."""

from __future__ import annotations

import os
import sys

from ...host import linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Collection, Sequence

_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_distributions: dict[str, set[str]] = {}


class Searching:
    """Within this context, sys.path is `path`."""

    def __init__(self, path: list[str]) -> None:
        self._path = path

    def __enter__(self) -> None:
        self._before = list(sys.path)
        sys.path[:] = self._path

    def __exit__(self, *_: object) -> None:
        sys.path[:] = self._before


def find(name: str, path: Sequence[str] | None = None, skip: object = None) -> ModuleSpec | None:
    """Where an import would find a module, if the finder `skip` were not there. It imports no parent."""
    for finder in list(sys.meta_path):
        if finder is not skip and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, path)
            if spec is not None:
                return spec
    return None


def is_standard(spec: ModuleSpec) -> bool:
    origin = spec.origin or ""
    inside = origin.startswith(_STANDARD_FOLDER) and "-packages" + os.sep not in origin
    return inside or origin in ("built-in", "frozen") or "lib-dynload" in origin


def folders_of(spec: ModuleSpec) -> list[str]:
    """The folders that hold a top-level module. A namespace package may have several."""
    places = spec.submodule_search_locations or [spec.origin or ""]
    return [os.path.dirname(place) for place in places]


def is_installed(spec: ModuleSpec) -> bool:
    """Whether a top-level module is an installed package. An editable install or a zip file is not."""
    return all(folder.endswith("-packages") or distributions_in(folder) for folder in folders_of(spec))


def distributions_in(folder: str) -> set[str]:
    """The normalised names of what is installed in a folder. A source tree's egg-info has no version, and is not."""
    if folder not in _distributions:
        records = [name for name in linux.names_in(folder) if name.endswith((".dist-info", ".egg-info"))]
        _distributions[folder] = {normalised(name.partition("-")[0]) for name in records if "-" in name[:-9]}
    return _distributions[folder]


def normalised(distribution: str) -> str:
    return distribution.lower().replace("-", "_").replace(".", "_")


def forget(folders: Collection[str]) -> None:
    """Drop what this process has noted of these folders' contents, which a later job may find changed."""
    for folder in folders:
        _distributions.pop(folder, None)
        sys.path_importer_cache.pop(folder or os.getcwd(), None)
        sys.path_importer_cache.pop(os.path.abspath(folder), None)


def version(path: str) -> tuple[int, ...] | None:
    """A value that changes whenever the file or the folder's listing does. The time of that change comes first."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ctime_ns, status.st_ino, status.st_mtime_ns, status.st_size


def names_in_file(path: str, names: Collection[bytes]) -> bool:
    """Whether a file, which may be a large library, contains any of these."""
    last = b""
    try:
        with open(path, "rb") as file:
            while piece := file.read(1 << 22):
                text = last[-256:] + piece
                if any(name in text for name in names):
                    return True
                last = piece
    except OSError:  # it has been replaced, so anything may be in it
        return True
    return False
