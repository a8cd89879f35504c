"""Count Ctrl-C for a while instead of raising it, so that it cannot strike in the middle of a message."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class Interrupts:
    def __init__(self) -> None:
        self.count = 0
        self.alarm: int | None = None  # readable after an interrupt, until `clear_alarm`
        self._bell: int | None = None  # the other end of that pipe

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        """The program's handler still runs, and only its KeyboardInterrupt counts. Other threads get none."""
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            yield
            return

        def on_signal(signum: int, frame: FrameType | None) -> None:
            try:
                handler(signum, frame)
            except KeyboardInterrupt:
                self.count += 1
                if self._bell is not None:
                    os.write(self._bell, b"!")

        signal.signal(signal.SIGINT, on_signal)  # first and last, so that no step between them can be cut short
        try:
            with self._alarm_set():
                yield
        finally:
            signal.signal(signal.SIGINT, handler)

    @contextlib.contextmanager
    def _alarm_set(self) -> Iterator[None]:
        self.alarm, self._bell = ends = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        try:
            yield
        finally:
            self.alarm = self._bell = None
            for fd in ends:
                os.close(fd)

    def clear_alarm(self) -> None:
        if self.count and self.alarm is not None:
            with contextlib.suppress(BlockingIOError):
                os.read(self.alarm, 8)
