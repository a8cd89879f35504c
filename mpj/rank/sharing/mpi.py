"""Importing mpi4py.MPI before the fork, and starting MPI after it as that import would have."""

from __future__ import annotations

import ctypes
import os
import sys

from ..hooks import mpi_settings
from . import installation
from .units import MPI

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_LEVELS = ("single", "funneled", "serialized", "multiple")


def why_unshareable(rc: dict[str, Any]) -> str:
    """Why mpi4py.MPI cannot be imported before the fork with these options, or "" if it can."""
    if named := [name for name in os.environ if name.startswith("MPI4PY_RC_")]:
        return f"obeys {min(named)}"
    switches = [rc.get("initialize"), rc.get("threads"), rc.get("finalize") or False]
    usual = all(type(switch) is bool for switch in switches) and rc.get("thread_level") in _LEVELS
    return "" if usual else "has unusual options in mpi4py.rc"


def load_library() -> None:
    """Load the MPI library without starting it: the slowest step of importing mpi4py.MPI, and safe to share."""
    try:
        spec = installation.find(MPI, __import__("mpi4py").__path__)
        ctypes.CDLL(spec.origin if spec else None)
    except Exception:
        return  # each rank will meet the same error, and report it


def load_unstarted(rc: dict[str, Any], load: Callable[[], Any]) -> Any:
    """Import mpi4py.MPI without MPI_Init. It keeps its import-time options, so it finalizes at exit as `rc` says."""
    holder = sys.modules["mpi4py"].rc
    before = dict(vars(holder))
    vars(holder).update(rc, initialize=False, finalize=mpi_settings.finalizes(rc))
    try:
        return load()
    finally:
        vars(holder).clear()
        vars(holder).update(before)


def start(module: Any, rc: dict[str, Any]) -> None:
    if rc["initialize"] and not module.Is_initialized():
        if rc["threads"]:
            module.Init_thread(getattr(module, f"THREAD_{rc['thread_level'].upper()}"))
        else:
            module.Init()


def linked(path: str) -> Any:
    """The loaded library at this path, if it is linked with MPI."""
    try:
        library = ctypes.CDLL(path, os.RTLD_NOLOAD)
    except OSError:
        return None
    return library if hasattr(library, "MPI_Initialized") else None


def has_started(path: str) -> bool:
    """Whether the MPI that the library at this path uses has been started."""
    flag = ctypes.c_int()
    ctypes.CDLL(path).MPI_Initialized(ctypes.byref(flag))
    return bool(flag.value)
