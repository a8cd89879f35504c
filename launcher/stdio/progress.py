"""Show the slow steps around a job: on a terminal in one line that changes, and elsewhere in a line for each."""

import asyncio
import time
from collections.abc import Callable

from mpj.core.errors import printable

_QUIET_SECONDS = 0.5
_QUIET_SECONDS_IN_LOGS = 5
_WIDTH = 30


class Progress:
    def __init__(self, show: Callable[[bytes], None], on_terminal: bool, program: str = "mpjrun") -> None:
        self._program = program
        self._show = show
        self._on_terminal = on_terminal
        self._transfers: dict[tuple[int, str], tuple[int, int]] = {}
        self._step = self._detail = self._logged = ""
        self._began = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._drawn = 0  # the length of the unfinished line
        self._finished = False

    def step(self, text: str) -> None:
        self._step, self._detail = text, ""
        if not (self._timer or self._finished):
            self._began = time.monotonic()
            self._draw_after(_QUIET_SECONDS if self._on_terminal else _QUIET_SECONDS_IN_LOGS)

    def update(self, node: int, digest: str, sent: int, size: int) -> None:
        """A node has asked for a payload up to this byte."""
        self._transfers[node, digest] = min(sent, size), size
        done, total = map(sum, zip(*self._transfers.values(), strict=True))
        if self._on_terminal or self._step:  # a job that only ships code prints nothing in a log
            self.step("sending code")
            self.measure(done, total)

    def measure(self, done: int, total: int) -> None:
        """The current step has moved this many of its bytes."""
        bar = "#" * min(_WIDTH * done // max(total, 1), _WIDTH)
        self._detail = f" [{bar.ljust(_WIDTH)}] {done >> 20} of {total >> 20} MiB"

    def finish(self) -> None:
        self._finished = True
        if self._timer:
            self._timer.cancel()
        if self._drawn:
            self._drawn = 0
            self._show(b"\n")

    def _draw_after(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._draw)

    def _draw(self) -> None:
        line = printable(f"{self._program}: {self._step}")[:70]
        if self._on_terminal:
            line += self._detail or f", {time.monotonic() - self._began:.0f} s"
            self._show(f"\r{line.ljust(self._drawn)}".encode())
            self._drawn = len(line)
        elif line != self._logged:
            self._logged = line
            self._show(f"{line}\n".encode())
        self._draw_after(0.1 if self._on_terminal else _QUIET_SECONDS_IN_LOGS)
