"""Telling the shepherd that this rank has failed, at the moment when it does.

Waiting for the process to end is too late: mpi4py calls MPI_Finalize on the way out, which waits for
ranks that are waiting for this one.
"""

from __future__ import annotations

import io
import os
import sys

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType, TracebackType
    from typing import Any, Callable

_MPI = "mpi4py.MPI"
_OUR_FOLDER = os.path.dirname(__file__) + os.sep
_MAX_TRACEBACK = 1 << 20
_pid = 0
_notes = ""


def watch() -> None:
    """Make this process a rank that can report. Processes that it forks do not."""
    global _pid, _notes
    _pid, _notes = os.getpid(), os.environ.get(wire.NOTES, "")
    if 1 in wire.still_ours(_notes) and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    sys.meta_path.insert(0, _MpiImport())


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
    sys.exit(127 if _report("unstartable", 127, problem, b"") else problem)


def exiting(stop: SystemExit) -> None:
    code = stop.code
    status = code & 0xFF if isinstance(code, int) else int(code is not None)
    if status:
        _report("exited", status, "", b"")


def raised(error: BaseException, hook: Callable[..., object]) -> None:
    """Report an uncaught exception. The launcher prints the traceback, once for all ranks that share it."""
    _drop_our_frames(error)
    details = type(error), error, error.__traceback__
    if (advice := _install_advice(error)) and _report("unstartable", 1, advice, b""):
        return
    status = 130 if isinstance(error, KeyboardInterrupt) else 1
    stock = hook is sys.__excepthook__ or getattr(hook, "__name__", "") == "apport_excepthook"
    stderr_is_ours = sys.stderr is sys.__stderr__ and 2 in wire.still_ours(_notes)
    reported = _report("raised", status, type(error).__name__, _format(error) if stock else b"")
    if not (reported and stock and stderr_is_ours):
        hook(*details)


def _report(how: str, status: int, detail: str, traceback: bytes) -> bool:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            continue
    mpi = sys.modules.get(_MPI)
    return _note("failing", how, status, detail, traceback, bool(mpi and mpi.Is_finalized()))


def _note(*message: object) -> bool:
    fd = max(wire.still_ours(_notes), default=0)
    if fd <= 2 or os.getpid() != _pid:
        return False
    try:
        wire.send(fd, *message)
    except OSError:
        return False
    return True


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


def _drop_our_frames(error: BaseException) -> None:
    kept: list[TracebackType] = []
    link = error.__traceback__
    while link:
        name = link.tb_frame.f_code.co_filename
        machinery = name.startswith("<frozen importlib") or link.tb_frame.f_globals.get("__name__") == "runpy"
        if not (machinery or name.startswith(_OUR_FOLDER)):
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


class _MpiImport:
    """A finder that only waits for mpi4py.MPI to be imported."""

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name != _MPI:
            return None
        others = [finder for finder in sys.meta_path if finder is not self]
        spec = next(filter(None, (finder.find_spec(name, *where) for finder in others)), None)
        if spec and spec.loader:
            loader, execute = spec.loader, spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                _on_mpi_import(module)

            loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _keep_children_apart() -> None:
    """multiprocessing's workers import the program, and so mpi4py, again. Each must be a world of its own."""
    if os.environ.pop("PMI_FD", None) is None:
        # This is such a worker. It will end without MPI_Finalize, and nobody else needs its segment.
        from . import linux

        segment = f"{linux.SHARED_MEMORY}/mpich_shm_{os.getpid():x}_0"
        if os.path.exists(segment):
            os.unlink(segment)
    os.putenv(wire.NOTES, "")
    os.putenv("PYTHONPATH", ":".join(filter(None, [_OUR_FOLDER + "site", os.environ.get("PYTHONPATH")])))


def _on_mpi_import(mpi: Any) -> None:
    if mpi.Is_initialized():
        _keep_children_apart()
    finalize = mpi.Finalize

    # MPICH 5 tells the launcher only when the process exits, so a crash before then would look too early.
    def Finalize() -> None:
        finalize()
        _note("finalized")

    for name in ("__doc__", "__module__", "__qualname__"):
        setattr(Finalize, name, getattr(finalize, name))
    mpi.Finalize = Finalize
