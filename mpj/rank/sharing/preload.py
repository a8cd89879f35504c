"""Plain imports before the fork, neither traced nor hidden: for --preload, and for ranks that are threads."""

from __future__ import annotations

import gc
import sys

from . import installation, mpi
from .units import MPI

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .first_run import Import


class UnsafeToFork(Exception):
    """A forked rank might not behave as a fresh one."""


class _StartsMpi(BaseException):
    pass


class _BlockMpiImport:
    """A finder that stops the import of mpi4py.MPI, which a parallel build may make. MPI_Init must follow the fork."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == MPI:
            raise _StartsMpi


class FirstOnPath:
    """Puts a program's own folder first on sys.path for a while."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder

    def __enter__(self) -> None:
        if self._folder is not None:
            sys.path.insert(0, self._folder)

    def __exit__(self, *_: object) -> None:
        if self._folder in sys.path:
            sys.path.remove(self._folder)


def load(imports: list[Import]) -> list[str]:
    """Make the imports, and return their names for -v. Raises UnsafeToFork."""
    gc.disable()
    loaded = [_load(name, names) for name, names in imports]
    gc.enable()
    threading = sys.modules.get("threading")
    if loaded and threading and threading.active_count() > 1:
        raise UnsafeToFork("a preloaded module started a thread")
    sys.stdout.flush()
    sys.stderr.flush()
    return list(dict.fromkeys(loaded))


def check_not_shadowed(folders: list[str | None]) -> None:
    """Raise UnsafeToFork if a folder has a module, such as `select.py`, that the keeper has loaded from elsewhere."""
    for folder in (folder for folder in folders if folder is not None):
        with FirstOnPath(folder):
            for name in installation.modules_in(folder) & sys.modules.keys() - {"__main__", "sitecustomize"}:
                spec = installation.find(name)
                if spec and spec.has_location and spec.origin != getattr(sys.modules[name].__spec__, "origin", None):
                    raise UnsafeToFork(f"{spec.origin} hides a module of the same name")


def _load(name: str, names: tuple[str, ...]) -> str:
    if name == MPI:
        mpi.load_library()
        return "the MPI library"
    sys.meta_path.insert(0, _BlockMpiImport)
    try:
        __import__(name, fromlist=names)
    except _StartsMpi:
        raise UnsafeToFork(f"importing {name} starts MPI") from None
    except BaseException as error:
        raise UnsafeToFork(f"importing {name} raised {type(error).__name__}") from None
    finally:
        sys.meta_path.remove(_BlockMpiImport)
    return name
