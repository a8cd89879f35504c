"""Remote calls between the processes of a job's nodes, carried in order by the real MPI library.

One progress thread does all of it. MPI can only be polled, so the thread polls less often the longer it has been idle.
"""

from __future__ import annotations

import _thread
import atexit
import collections
import pickle
import threading
import time

from ...hooks import failure
from .. import ranks, waiting
from .base import real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, TypeVar

    F = TypeVar("F", bound=Callable[..., None])

_PIECE = 1 << 30  # before MPI 4, a message has under 2 GiB
_LAST, _MORE = 0, 1
_LONGEST_PAUSE = 0.005
HERE = ranks.node_of[next(iter(ranks.local))]

_functions: dict[str, Callable[..., None]] = {}
_outbox: collections.deque[tuple[int, bytes]] = collections.deque()
_work, _closing, _closed = threading.Event(), threading.Event(), threading.Event()


def remote_callable(function: F) -> F:
    _functions[function.__name__] = function
    return function


def call(node: int, function: Callable[..., None], *args: Any) -> None:
    """Have a `remote_callable` function called on a node. Caller and function both hold `waiting.lock`."""
    if node == HERE:
        function(*args)
    else:
        _outbox.append((node, pickle.dumps((function.__name__, args), 4)))
        _work.set()


def start() -> None:
    if len(ranks.local) < len(ranks.node_of):
        _thread.start_new_thread(_run, ())
        atexit.register(_close)


def _close() -> None:
    _closing.set()
    _work.set()
    _closed.wait()


def _run() -> None:
    try:
        _progress_loop()
    except BaseException as error:
        failure.raised(error, print)
    else:
        _closed.set()


def _progress_loop() -> None:
    world, status = real.COMM_WORLD, real.Status()
    sending: collections.deque[Any] = collections.deque()
    pieces: dict[int, list[bytearray]] = {}
    final_barrier = None
    active = time.monotonic()
    while True:
        _work.clear()
        while _outbox:
            node, data = _outbox.popleft()
            for first in range(0, len(data), _PIECE):
                tag = _MORE if first + _PIECE < len(data) else _LAST
                sending.append(world.Issend(memoryview(data)[first : first + _PIECE], node, tag))
            active = time.monotonic()
        while sending and sending[0].Test():
            sending.popleft()
        if message := world.Improbe(status=status):
            pieces.setdefault(status.source, []).append(piece := bytearray(status.count))
            message.Recv(piece)
            if status.tag == _LAST:
                name, args = pickle.loads(b"".join(pieces.pop(status.source)))
                with waiting.lock:
                    _functions[name](*args)
            active = time.monotonic()
            continue
        if _closing.is_set() and not (sending or _outbox or final_barrier):
            final_barrier, active = world.Ibarrier(), time.monotonic()
        if final_barrier and not sending and final_barrier.Test():
            return
        _work.wait(0.0001 if sending else min((time.monotonic() - active) / 8, _LONGEST_PAUSE))
