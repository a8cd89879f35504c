"""Telling the shepherd that this rank has failed, at the moment when it does.

Waiting for the process to end is too late: mpi4py calls MPI_Finalize on the way out, which waits for
ranks that are waiting for this one.
"""

from __future__ import annotations

import _socket
import _thread
import io
import os
import sys

from ...host import linux
from .. import protocol
from . import import_hooks, stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any, Callable, NoReturn, Sequence

_MPI = "mpi4py.MPI"
_MAX_TRACEBACK = 1 << 20
_pid = 0
_notes = ""
_speaking = _thread.RLock()  # type: ignore[attr-defined, unused-ignore]
_speaker: Callable[[], int] | None = None


def watch() -> None:
    """Make this process a rank that can report. Processes that it forks do not."""
    global _pid, _notes
    _pid, _notes = os.getpid(), os.environ.get(protocol.NOTES, "")
    if 1 in protocol.still_ours(_notes) and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    if max(protocol.still_ours(_notes), default=0) > 2:
        stacks.install()
    if protocol.DEBUG in os.environ:
        from . import debugger

        debugger.install()
    from . import mpi_import, mpi_settings

    import_hooks.after_import("mpi4py", mpi_settings.yield_to_program)
    import_hooks.after_import(_MPI, mpi_import.after_mpi_import, mpi_import.before_mpi_import)


def speak_as(speaker: Callable[[], int]) -> None:
    """Where ranks are threads, each note says which of them it is from."""
    global _speaker
    _speaker = speaker


def watch_behind_wrapper() -> None:
    """Only a process that would hang reports here. For any other, the wrapper decides what failure means."""
    watch()
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        mpi = sys.modules.get(_MPI)
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            raised(error, previous)
        else:
            previous(kind, error, traceback)

    sys.excepthook = hook


def not_found(problem: str) -> None:
    """The program does not exist. The launcher says so, once for all ranks."""
    sys.exit(127 if report("unstartable", 127, problem, b"") else problem)


def give_up(problem: str) -> NoReturn:
    """This rank cannot go on, through no fault of the program's, which gets no chance to catch it."""
    if not report("unstartable", 125, problem, b""):
        print(f"mpjrun: {problem}", file=sys.stderr, flush=True)
    os._exit(125)


def exiting(stop: SystemExit) -> None:
    if status := status_of(stop):
        report("exited", status, "", b"")


def status_of(error: BaseException) -> int:
    if isinstance(error, SystemExit):
        return error.code & 0xFF if isinstance(error.code, int) else int(error.code is not None)
    return 130 if isinstance(error, KeyboardInterrupt) else 1


def place(frame: FrameType | None) -> str:
    """The innermost line of the program's own, or failing that of a library's."""
    import linecache

    frames = []
    while frame:
        if not frame.f_code.co_filename.startswith(
            (*protocol.OWN_CODE, "<frozen", os.path.dirname(os.__file__) + "/thr")
        ):
            frames.append(frame)
        frame = frame.f_back
    if not frames:
        return "?"
    frame = next((frame for frame in frames if "-packages/" not in frame.f_code.co_filename), frames[0])
    path, number = frame.f_code.co_filename, frame.f_lineno
    return f"{os.path.basename(path)}:{number} in {frame.f_code.co_name}: {linecache.getline(path, number).strip()}"


def raised(error: BaseException, hook: Callable[..., object]) -> None:
    """Report an uncaught exception. The launcher prints the traceback, once for all ranks that share it."""
    if protocol.DEBUG in os.environ:
        from . import debugger

        debugger.post_mortem(error)
    drop_our_frames(error)
    details = type(error), error, error.__traceback__
    if (advice := _install_advice(error)) and report("unstartable", 1, advice, b""):
        return
    stock = hook is sys.__excepthook__ or getattr(hook, "__name__", "") == "apport_excepthook"
    stderr_is_ours = sys.stderr is sys.__stderr__ and 2 in protocol.still_ours(_notes)
    name = ("MPI." if type(error).__module__ == _MPI else "") + type(error).__name__
    reported = report("raised", status_of(error), name, _format(error) if stock else b"")
    if not (reported and stock and stderr_is_ours):
        hook(*details)


def report(how: str, status: int, detail: str, traceback: bytes) -> bool:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            continue
    mpi = sys.modules.get(_MPI)
    return note("failing", how, status, detail, traceback, bool(mpi and mpi.Is_finalized()))


def note(*message: object, fds: Sequence[int] = ()) -> bool:
    """Tell the shepherd something, and perhaps hand it descriptors. False if this process cannot."""
    notes = max(protocol.still_ours(_notes), default=0)
    if notes <= 2 or os.getpid() != _pid:
        return False
    try:
        with _speaking:
            protocol.send(notes, *(("thread", _speaker()) if _speaker else ()), *message, fds=fds)
    except OSError:
        return False
    return True


def note_at_exit(*message: object) -> None:
    """A note that is sent only if the process goes on to its end in good order."""
    notes = max(protocol.still_ours(_notes), default=0)
    if notes > 2 and os.getpid() == _pid:
        linux.write_at_exit(notes, protocol.pack(*message))


def ask(*message: object) -> Any:
    """A note, and the shepherd's answer. None if this process cannot ask."""
    if not note(*message):
        return None
    sock = _socket.socket(fileno=os.dup(max(protocol.still_ours(_notes))))
    try:
        sock.setblocking(True)  # whatever default the program has set
        return protocol.receive(sock)[0][0]
    finally:
        sock.close()


def _format(error: BaseException) -> bytes:
    stderr, sys.stderr = sys.stderr, io.StringIO()
    try:
        sys.__excepthook__(type(error), error, error.__traceback__)
        text = sys.stderr.getvalue().encode(errors="backslashreplace")
    finally:
        sys.stderr = stderr
    if len(text) > _MAX_TRACEBACK:
        text = text[: _MAX_TRACEBACK // 2] + b"\n[...]\n" + text[-_MAX_TRACEBACK // 2 :]
    return text


def drop_our_frames(error: BaseException) -> None:
    kept: list[TracebackType] = []
    link = error.__traceback__
    while link:
        name = link.tb_frame.f_code.co_filename
        machinery = name.startswith("<frozen importlib") or link.tb_frame.f_globals.get("__name__") == "runpy"
        if not (machinery or name.startswith(protocol.OWN_CODE)):
            kept.append(link)
        link = link.tb_next
    for earlier in reversed(kept):
        earlier.tb_next, link = link, earlier
    error.__traceback__ = link


def _install_advice(error: BaseException) -> str | None:
    no_binding = isinstance(error, ModuleNotFoundError) and error.name == "mpi4py"
    no_library = isinstance(error, RuntimeError) and str(error).startswith("cannot load MPI library")
    if not (no_binding or no_library):
        return None
    import shlex

    lacks, packages = ("mpi4py", "mpi4py mpich") if no_binding else ("an MPI library", "mpich")
    return f"the program needs {lacks}; install it with `{shlex.quote(sys.executable)} -m pip install {packages}`"
