"""The user's side of --pty: while the rank runs, our terminal is raw, so that every key goes to the rank's own."""

import asyncio
import contextlib
import termios
import tty
from collections.abc import Callable
from typing import Any

from mpj.core.messages import Terminal
from mpj.launcher.stdio import terminal

_USUAL_SIZE = 24, 80


class RawTerminal:
    def __init__(self, send: Callable[[Terminal], None], on_change: Callable[[bool], None]) -> None:
        """`on_change` is told whether the terminal is raw now."""
        self._send = send
        self._on_change = on_change
        self._saved: list[Any] | None = None
        self._retry: asyncio.TimerHandle | None = None

    def describe(self) -> None:
        """Send the window's size, and the modes that the terminal had before we changed them."""
        size, settings = (0, 0), self._saved
        with contextlib.suppress(termios.error):
            settings = settings or (None if terminal.command.in_background() else termios.tcgetattr(0))
        for fd in (2, 1, 0):
            with contextlib.suppress(termios.error):
                size = termios.tcgetwinsize(fd)
        modes = [settings[0], settings[1], settings[3]] if settings else []
        keys = [bytes([key]) if isinstance(key, int) else key for key in settings[6]] if settings else []
        self._send(Terminal(*(size if all(size) else _USUAL_SIZE), modes, keys))

    def enter(self) -> None:
        self.leave()
        if terminal.command.in_background():  # the terminal is the shell's, and no signal tells a running job of `fg`
            self._retry = asyncio.get_running_loop().call_later(0.1, self.enter)
            return
        with contextlib.suppress(termios.error):  # the input is no terminal
            self._saved = termios.tcgetattr(0)
            tty.setraw(0, termios.TCSANOW)  # which keeps what has been typed ahead
            self._on_change(True)
        self.describe()

    def leave(self) -> None:
        if self._retry:
            self._retry.cancel()
        saved, self._saved = self._saved, None
        if saved and not terminal.command.in_background():
            with contextlib.suppress(termios.error):  # it has hung up
                termios.tcsetattr(0, termios.TCSANOW, saved)
        self._on_change(False)
