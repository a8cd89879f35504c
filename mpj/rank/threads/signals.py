"""Per-rank signal handlers. Python gives signals to the main thread, which runs each rank's handler on its behalf."""

from __future__ import annotations

import _thread
import ctypes
import signal
import threading
from _queue import SimpleQueue

from . import ranks, waiting
from .ranks import running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable

_set, _get = signal.signal, signal.getsignal
_MAIN = threading.get_ident()
_before = {signum: _get(signum) for signum in signal.valid_signals()}
_tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()  # None says that a rank has returned


def install() -> None:
    signal.signal, signal.getsignal = _set_for_rank, _get_for_rank  # type: ignore[assignment]
    _update(signal.SIGINT)


def serve(count: int) -> None:
    """Run the ranks' tasks and signal handlers in the main thread, until `count` ranks have returned."""
    while count:
        if task := _tasks.get():
            task()
        else:
            count -= 1
    signal.signal, signal.getsignal = _set, _get


def rank_returned() -> None:
    _tasks.put(None)


def settle() -> None:
    """Wait for any handler that is running. What it raises for this rank is raised here, or never."""
    gate = _thread.allocate_lock()
    gate.acquire()
    _tasks.put(gate.release)
    gate.acquire()
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(threading.get_ident()), None)


def _get_for_rank(signum: int) -> Any:
    return ranks.current().signal_handlers.get(signum, _before.get(signum))  # type: ignore[call-overload]


def _set_for_rank(signum: int, handler: Any) -> Any:
    if signum in (signal.SIGKILL, signal.SIGSTOP) or signum not in _before:
        raise OSError(22, "Invalid argument")
    if not (callable(handler) or handler in (signal.SIG_DFL, signal.SIG_IGN)):
        raise TypeError("signal handler must be signal.SIG_IGN, signal.SIG_DFL, or a callable object")
    previous = _get_for_rank(signum)
    ranks.current().signal_handlers[signum] = handler
    if threading.current_thread() is not threading.main_thread():
        done = threading.Event()
        _tasks.put(lambda: _update(signum))
        _tasks.put(done.set)
        done.wait()
    elif running.rank and threading.get_ident() != _MAIN:  # a forked child, which is one rank
        _set(signum, handler)
    else:
        _update(signum)
    return previous


def _update(signum: int) -> None:
    handlers = [rank.signal_handlers.get(signum, _before[signum]) for rank in ranks.local.values()]  # type: ignore[index]
    if any(map(callable, handlers)):
        _set(signum, _deliver)
    else:
        _set(signum, signal.SIG_IGN if signal.SIG_IGN in handlers else signal.SIG_DFL)


def _deliver(signum: int, frame: FrameType | None) -> None:
    if threading.get_ident() != _MAIN:  # a forked child
        if callable(handler := _get_for_rank(signum)):
            handler(signum, frame)
        elif handler == signal.SIG_DFL:
            _set(signum, handler)
            signal.raise_signal(signum)
        return
    outer = running.rank  # one signal may come during another's handler
    for rank in ranks.local.values():
        running.rank = rank
        try:
            if rank.thread_id and callable(handler := _get_for_rank(signum)):
                handler(signum, frame)
        except BaseException as error:
            _raise_in(rank, error)
    running.rank = outer


def _raise_in(rank: ranks.Rank, error: BaseException) -> None:
    """Raise `error` at the rank's next line of Python. The C API takes only a class, so one is made that returns it."""
    kind = type(type(error).__name__, (type(error),), {"__new__": lambda *_: error})
    with waiting.lock:
        if rank.thread_id:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(rank.thread_id), ctypes.py_object(kind))
            waiting.interrupt(rank.thread_id)
