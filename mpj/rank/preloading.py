"""Importing once, in the keeper, what every forked rank would import."""

from __future__ import annotations

import gc
import os
import sys

from . import entry, joining, leaving, scan  # noqa: F401  (every rank needs joining)

warm: list[scan.Import] = []  # what was imported before this job was known


class Doubt(Exception):
    """A forked rank might not behave as a fresh one."""


class _StartsMpi(BaseException):
    pass


class _KeepMpiOut:
    """MPI_Init must come after the fork, but a parallel build of some packages calls it on import."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == scan.MPI:
            raise _StartsMpi


class _Searching:
    """Puts a program's own folder first on sys.path for a while."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder

    def __enter__(self) -> None:
        if self._folder is not None:
            sys.path.insert(0, self._folder)

    def __exit__(self, *_: object) -> None:
        if self._folder in sys.path:
            sys.path.remove(self._folder)


def preload(programs: list[list[str]], named: list[str]) -> tuple[list[scan.Import], list[str]]:
    """Import the `named` modules and the leading imports that all `programs` share. Returns these, and all in words."""
    found = []
    for kind, target, *_ in programs:
        with _Searching(folder := entry.first_folder(kind, target)):
            _check_unhidden(folder)
            found.append(scan.leading_imports(kind, target))
    shared = [item for item in found[0] if all(item in others for others in found)]
    if not all(item in shared for item in warm):
        raise Doubt("the template has imported more than the program does")
    with _Searching(entry.first_folder(*programs[0][:2])):
        loaded = _load_all([*((name, ()) for name in named), *shared])
    if not named:  # which may be the user's own
        leaving.share()
    return shared, loaded


def warm_up(imports: list[scan.Import]) -> None:
    warm.extend(imports)
    _load_all(imports)


def _load_all(imports: list[scan.Import]) -> list[str]:
    gc.disable()
    loaded = [_load(name, names) for name, names in imports]
    threading = sys.modules.get("threading")
    if threading and threading.active_count() > 1:
        raise Doubt("a preloaded module started a thread")
    sys.stdout.flush()
    sys.stderr.flush()
    # A collection in a rank would touch, and so copy, every page of shared objects.
    gc.freeze()
    gc.enable()
    return list(dict.fromkeys(filter(None, loaded)))


def _check_unhidden(folder: str | None) -> None:
    """A fresh interpreter would import the user's `select.py`, where the keeper has Python's."""
    names = os.listdir(folder or ".") if folder is not None and os.path.isdir(folder or ".") else []
    for name in {name.partition(".")[0] for name in names} & sys.modules.keys() - {"__main__", "sitecustomize"}:
        spec = scan.find(name)
        if spec and spec.has_location and spec.origin != getattr(sys.modules[name].__spec__, "origin", None):
            raise Doubt(f"{spec.origin} hides a module of the same name")


def _load(name: str, names: tuple[str, ...]) -> str | None:
    if name == scan.MPI:
        return _load_mpi_library()
    sys.meta_path.insert(0, _KeepMpiOut)
    try:
        __import__(name, fromlist=names)
    except _StartsMpi:
        raise Doubt(f"importing {name} starts MPI") from None
    except BaseException as error:
        raise Doubt(f"importing {name} raised {type(error).__name__}") from None
    finally:
        sys.meta_path.remove(_KeepMpiOut)
    return name


def _load_mpi_library() -> str | None:
    """To find its extension, mpi4py loads the MPI library: the slowest step of a start, and safe to share."""
    try:
        scan.find(scan.MPI, __import__("mpi4py").__path__)
    except Exception:
        return None  # each rank will meet the same error, and report it
    return "the MPI library"
