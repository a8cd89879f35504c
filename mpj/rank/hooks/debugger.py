"""`--debug-rank`: pdb in the rank that has the terminal. While it prompts, no other rank's failure ends the job."""

from __future__ import annotations

import os
import sys

from .. import protocol
from . import notes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install() -> None:
    sys.breakpointhook = _breakpoint


def post_mortem(error: BaseException) -> None:
    if _has_terminal() and isinstance(error, Exception) and type(error).__name__ != "BdbQuit":
        notes.send("debugging", True)
        sys.__excepthook__(type(error), error, error.__traceback__)
        if error.__traceback__:
            debugger = _debugger()
            debugger.reset()
            debugger.interaction(None, error.__traceback__)
        notes.send("debugging", False)


def _has_terminal() -> bool:
    return os.environ.get(protocol.DEBUG) == os.environ.get("MPJ_RANK") and "PMI_SPAWNED" not in os.environ


def _breakpoint(*args: Any, **kwargs: Any) -> Any:
    """Enter pdb if this rank has the terminal. Other ranks skip the breakpoint, and run on until they block in MPI."""
    if not _has_terminal():
        return None
    if os.environ.get("PYTHONBREAKPOINT"):
        return sys.__breakpointhook__(*args, **kwargs)
    return _debugger().set_trace(sys._getframe(1))


def _debugger() -> Any:
    import pdb  # slow, and needed only at a prompt

    class Pdb(pdb.Pdb):
        def interaction(self, *args: Any) -> None:
            notes.send("debugging", True)
            try:
                super().interaction(*args)
            finally:
                notes.send("debugging", False)

    debugger = Pdb(nosigint=True)
    debugger.prompt = f"(Pdb rank {os.environ['MPJ_RANK']}) "
    return debugger
