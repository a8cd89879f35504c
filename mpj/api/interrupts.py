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
                os.write(bell, b"!")

        self.alarm, bell = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        try:
            signal.signal(signal.SIGINT, on_signal)
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            os.close(self.alarm)
            os.close(bell)
            self.alarm = None

    def clear_alarm(self) -> None:
        if self.count and self.alarm is not None:
            with contextlib.suppress(BlockingIOError):
                os.read(self.alarm, 8)
