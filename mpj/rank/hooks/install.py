"""Install all of the hooks in a rank's process, before its program runs."""

from __future__ import annotations

import io
import os
import sys

from .. import protocol
from . import debugger, failure, import_hooks, mpi_import, mpi_settings, notes, stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType


def in_rank() -> None:
    notes.connect()
    if notes.is_captured(1) and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    if notes.descriptor():
        stacks.install()
    if protocol.DEBUG in os.environ:
        debugger.install()
    import_hooks.after_import("mpi4py", mpi_settings.restore_memory_hooks)
    import_hooks.after_import("mpi4py.MPI", mpi_import.after_mpi_import, mpi_import.before_mpi_import)


def behind_wrapper() -> None:
    """Install the hooks in a Python that a wrapper script starts.

    Only an exception that would hang MPI_Finalize is reported. Any other is left to the script.
    """
    in_rank()
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            failure.raised(error, previous)
        else:
            previous(kind, error, traceback)

    sys.excepthook = hook
