"""Count Ctrl-C for a while instead of raising it, so that it cannot strike in the middle of a message."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator


class Interrupts:
    def __init__(self) -> None:
        self.count = 0
        self.alarm: int | None = None  # readable after an interrupt, until `clear_alarm`
        self._bell = -1

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        """It does nothing outside the main thread, or if the program has its own handler."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        self.alarm, self._bell = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        try:
            signal.signal(signal.SIGINT, self._on_signal)
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.close(self.alarm)
            os.close(self._bell)
            self.alarm = None

    def clear_alarm(self) -> None:
        if self.count and self.alarm is not None:
            with contextlib.suppress(BlockingIOError):
                os.read(self.alarm, 8)

    def _on_signal(self, *_: object) -> None:
        self.count += 1
        os.write(self._bell, b"!")
