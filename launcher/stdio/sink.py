"""One destination of output: a terminal, pipe or file.

A thread does the writing, so a slow reader blocks neither the event loop nor needs O_NONBLOCK, which would
change the descriptor for every process that shares it.
"""

import asyncio
import os
import queue
import select
import threading
from collections.abc import Callable

from mpj.host import linux
from mpj.launcher.stdio import log_file
from mpj.launcher.stdio.line_merging import IDLE, MAX_WAIT, Merger, Source

_FLOOD = 1 << 20  # a reader that is woken for each 64 KiB would set the pace
Done = Callable[[OSError | None], None]
_Task = tuple[int, bytes | bytearray, Done]


class Writer:
    """A thread that writes in order, and calls back on the event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[_Task | None] | None = None

    def write(self, fd: int, data: bytes | bytearray, done: Done) -> None:
        if not self._queue:
            self._queue = queue.SimpleQueue()
            threading.Thread(target=self._work, args=[self._queue.get], daemon=True).start()
        self._queue.put((fd, data, done))

    def close(self) -> None:
        if self._queue:
            self._queue.put(None)

    def _work(self, next_task: Callable[[], _Task | None]) -> None:
        for fd, data, done in iter(next_task, None):
            failure = None
            try:
                write_all(fd, data)
            except OSError as error:
                failure = error
            try:
                self._loop.call_soon_threadsafe(done, failure)
            except RuntimeError:  # the job gave up on this reader, and is over
                return


def write_all(fd: int, data: bytes | bytearray) -> None:
    if log_file.current and fd in log_file.current.fds:
        log_file.current.write(data)
        return
    if len(data) >= _FLOOD:
        linux.widen_pipe(fd, _FLOOD)
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:  # whoever shares the descriptor left it non-blocking
            select.select([], [fd], [])


class Sink:
    def __init__(
        self,
        fd: int,
        writer: Writer,
        window: int,
        on_written: Callable[[list[Source]], None],
        on_error: Callable[[OSError], None],
    ) -> None:
        self.fd = fd
        self.idle = asyncio.Event()
        self.idle.set()
        self._writer = writer
        self._on_written = on_written
        self._on_error = on_error
        self._merger = Merger(window // 2, IDLE if os.isatty(fd) else MAX_WAIT)
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.Handle | None = None
        self._broken = False
        # The merger's clock stands still during a write, since a rank that waits for the reader is not idle.
        self._writing_since: float | None = None
        self._spent_writing = 0.0

    def add(self, source: Source, data: bytes) -> None:
        self._merger.add(source, data, self._now())
        self.idle.clear()
        if self._writing_since is None and (not self._timer or isinstance(self._timer, asyncio.TimerHandle)):
            self._set_timer(self._loop.call_soon(self._pump))

    def set_raw(self, raw: bool) -> None:
        self._merger.raw = raw and os.isatty(self.fd)

    def _now(self) -> float:
        return (self._writing_since or self._loop.time()) - self._spent_writing

    def _set_timer(self, timer: asyncio.Handle | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = timer

    def _pump(self) -> None:
        self._set_timer(None)
        data, sources = self._merger.take(self._now())
        if data:
            self._writing_since = self._loop.time()
            self._writer.write(self.fd, b"" if self._broken else data, lambda error: self._wrote(sources, error))
        elif (deadline := self._merger.deadline()) is not None:
            self._set_timer(self._loop.call_later(deadline - self._now(), self._pump))
        else:
            self.idle.set()

    def _wrote(self, sources: list[Source], error: OSError | None) -> None:
        assert self._writing_since
        self._spent_writing += self._loop.time() - self._writing_since
        self._writing_since = None
        self._on_written(sources)
        self._pump()
        if error:
            self._broken = True
            self._on_error(error)
