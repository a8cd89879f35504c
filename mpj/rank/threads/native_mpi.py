"""Refuse compiled libraries that start MPI themselves, as PETSc does. They would take a node's ranks for one process.

A library is judged when it is loaded, since one that finds MPI started uses it with no call that we could see.
"""

from __future__ import annotations

import _imp
import ctypes
import os
import sys

from ...host import linux
from ..hooks import failure
from ..hooks.frames import as_importlib_frame
from ..sharing import installation
from . import ranks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_STARTERS = (b"MPI_Init\0", b"MPI_Init_thread\0", b"mpi_init_\0", b"mpi_init_thread_\0", b"mpi_init_f08_\0")
# MPI's own files, mpi4py, and HDF5, whose call is only for its subfiling driver.
_EXEMPT = ("libmpi.", "libmpi_", "libmpich", "libmpifort", "libmpicxx", "libmca_", "mca_", "MPI.", "libhdf5")
_create_dynamic, _dlopen = _imp.create_dynamic, ctypes._dlopen  # type: ignore[attr-defined]


def install() -> None:
    _imp.create_dynamic = _create_extension
    ctypes._dlopen = _open_library  # type: ignore[attr-defined]
    for name, module in list(sys.modules.items()):  # which were preloaded
        path = vars(module).get("__file__") if type(module) is type(os) else None
        if path and path.endswith(".so"):
            _check(name, path)


@as_importlib_frame
def _create_extension(spec: ModuleSpec, *rest: Any) -> Any:
    module = _create_dynamic(spec, *rest)
    _check(spec.name, spec.origin or "")
    return module


def _open_library(name: Any, mode: int = ctypes.DEFAULT_MODE) -> Any:
    handle = _dlopen(name, mode)
    if name and not mode & os.RTLD_NOLOAD:
        _check(os.fsdecode(name), os.fsdecode(name))
    return handle


def _check(name: str, path: str) -> None:
    """End the job if the library at `path` is linked with MPI, and it or another loaded one has a call of MPI_Init.

    An exception would not do: the ranks that wait for the same import would fail with ImportError, and perhaps first.
    """
    if _uses_mpi(path):
        loaded = (file for file in linux.Process(os.getpid()).files() if ".so" in file and _uses_mpi(file))
        if any(installation.names_in_file(file, _STARTERS) for file in {*loaded, *filter(os.path.isfile, [path])}):
            failure.give_up(str(ranks.unsupported(f"{name}, which starts MPI from C,")))


def _uses_mpi(path: str) -> bool:
    """Serial builds of some libraries have stand-ins for MPI's functions, but not for its profiling interface."""
    if os.path.basename(path).startswith(_EXEMPT):
        return False
    try:
        return hasattr(ctypes.CDLL(path, os.RTLD_NOLOAD), "PMPI_Init")
    except OSError:
        return False
