"""Relaying the user's input to a rank that cannot be given the descriptor itself."""

import asyncio
import os
import select
import threading
import time
from collections.abc import Callable

_CHUNK = 256 << 10


class StdinRelay:
    """Reads one chunk each time the rank's node asks. A thread reads, so descriptor 0 can stay blocking."""

    def __init__(self, deliver: Callable[[bytes], None]) -> None:
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._asked = threading.Semaphore(0)
        threading.Thread(target=self._work, daemon=True).start()

    def ask(self) -> None:
        self._asked.release()

    def _work(self) -> None:
        while self._asked.acquire():
            data = _read()
            try:
                self._loop.call_soon_threadsafe(self._deliver, data)
            except RuntimeError:  # the job is over
                return
            if not data:
                return


def _read() -> bytes:
    while True:
        try:
            select.select([0], [], [])
            if not _in_background():
                return os.read(0, _CHUNK)
        except BlockingIOError:
            continue
        except OSError:
            if not _in_background():
                return b""
        # What is being typed is the shell's. No signal tells a running job of `fg`, so look again soon.
        time.sleep(0.1)


def _in_background() -> bool:
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:  # not our controlling terminal, so no job control applies
        return False
