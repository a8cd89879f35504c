"""The user's side of --pty: while the rank runs, our terminal is raw, so that every key goes to the rank's own."""

import asyncio
import contextlib
import signal
import termios
import tty
from collections.abc import Callable
from typing import Any

from mpj.core import messages as m
from mpj.launcher.job.coordinator import Coordinator
from mpj.launcher.job.feature import Feature
from mpj.launcher.stdio import terminal

_USUAL_SIZE = 24, 80


class Pty(Feature):
    def __init__(self, job: Coordinator) -> None:
        self._job = job
        self._rank = job.request.spec.stdin_rank or 0
        self._is_ours = False  # the rank runs, so its terminal stands in for the user's
        self._saved: list[Any] | None = None
        self._retry: asyncio.TimerHandle | None = None

    def before_ranks(self, ranks: range) -> None:
        if self._rank in ranks:
            self._is_ours = True
            self._describe()
            self._enter()

    def on_message(self, node: int, message: m.Message) -> bool:
        if isinstance(message, m.Exited) and message.rank == self._rank:
            self.after_ranks()
        return False

    def signal_handlers(self) -> dict[signal.Signals, Callable[[], None]]:
        return {signal.SIGWINCH: self._describe}

    def on_forwarded(self, signum: signal.Signals) -> None:
        if self._is_ours and signum is signal.SIGSTOP:
            self._leave()
        elif self._is_ours and signum is signal.SIGCONT:
            self._enter()

    def after_ranks(self) -> None:
        if self._is_ours:
            self._is_ours = False
            self._leave()

    def _describe(self) -> None:
        """Send the window's size, and the modes that the terminal had before we changed them."""
        if not self._is_ours:
            return
        size, settings = (0, 0), self._saved
        with contextlib.suppress(termios.error):
            settings = settings or (None if terminal.command.in_background() else termios.tcgetattr(0))
        for fd in (2, 1, 0):
            with contextlib.suppress(termios.error):
                size = termios.tcgetwinsize(fd)
        modes = [settings[0], settings[1], settings[3]] if settings else []
        keys = [bytes([key]) if isinstance(key, int) else key for key in settings[6]] if settings else []
        rows, columns = size if all(size) else _USUAL_SIZE
        self._job.nodes.send_to_rank(self._rank, m.Terminal(rows, columns, modes, keys))

    def _enter(self) -> None:
        self._leave()
        if terminal.command.in_background():  # the terminal is the shell's, and no signal tells a running job of `fg`
            self._retry = asyncio.get_running_loop().call_later(0.1, self._enter)
            return
        with contextlib.suppress(termios.error):  # the input is no terminal
            self._saved = termios.tcgetattr(0)
            tty.setraw(0, termios.TCSANOW)  # which keeps what has been typed ahead
            self._job.output.set_raw(True)
        self._describe()

    def _leave(self) -> None:
        if self._retry:
            self._retry.cancel()
        saved, self._saved = self._saved, None
        if saved and not terminal.command.in_background():
            with contextlib.suppress(termios.error):  # it has hung up
                termios.tcsetattr(0, termios.TCSANOW, saved)
        self._job.output.set_raw(False)
