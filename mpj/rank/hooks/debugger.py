"""pdb in ranks. A rank with no input passes over its breakpoints.

With `--debug-rank`, one rank has the terminal. While it prompts, no other rank's failure ends the job.
"""

from __future__ import annotations

import os
import sys

from .. import protocol
from . import notes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_explained: set[str] = set()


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


def pass_over_without_input(pdb: Any) -> None:
    """Have pdb go on, and say why, where it would read the end of its input before any command and raise BdbQuit."""
    set_trace, at_end = pdb.Pdb.set_trace, pdb.Pdb.do_EOF

    def set_trace_if_heard(self: Any, frame: FrameType | None = None, **options: Any) -> Any:
        frame = frame or sys._getframe(1)
        if _reads_ranks_input(self) and _is_null(self.stdin) and not (self.rcLines or options.get("commands")):
            return _explain(frame)
        return set_trace(self, frame, **options)

    def do_EOF(self: Any, argument: str) -> Any:  # a pipe shows that it is empty only when it is read
        if self.lastcmd or not _reads_ranks_input(self) or self.stdin.isatty() or _has_terminal():
            return at_end(self, argument)
        self.message("")
        _explain(self.curframe)
        self.nosigint = True
        return self.do_continue("")

    do_EOF.__doc__ = at_end.__doc__
    pdb.Pdb.set_trace, pdb.Pdb.do_EOF = set_trace_if_heard, do_EOF


def _reads_ranks_input(debugger: Any) -> bool:
    """False for a remote debugger, and in a rank's child."""
    return bool(debugger.stdin is sys.stdin and notes.descriptor())


def _is_null(stream: Any) -> bool:
    try:
        return os.path.samestat(os.fstat(stream.fileno()), os.stat(os.devnull))
    except (AttributeError, OSError, ValueError):
        return False


def _explain(frame: FrameType) -> None:
    rank, place = os.environ.get("MPJ_RANK"), f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    advice = f"to stop there, run `mpjrun --debug-rank {rank}` in a terminal"
    line = f"mpjrun: rank {rank} has no input, so it passes over the breakpoint at {place}; {advice}\n"
    if line not in _explained and protocol.DEBUG not in os.environ:
        _explained.add(line)
        print(line, end="", file=sys.stderr, flush=True)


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
