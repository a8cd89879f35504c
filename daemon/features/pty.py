"""The node's side of --pty: the terminal that one rank has as its input, output and controlling terminal."""

import contextlib
import os
import signal
import termios
from collections.abc import Callable

from mpj.core import messages as m
from mpj.core.errors import BROKEN, UserError, reason
from mpj.daemon.shepherd.feature import Feature, RankStart
from mpj.daemon.shepherd.rank_connection import RankConnection, StdinWriter
from mpj.daemon.shepherd.shepherd import Shepherd
from mpj.host import linux

_EOF_SECONDS = 0.2


class Pty(Feature):
    def __init__(self, node: Shepherd) -> None:
        self._node = node
        self._rank = node.plan.spec.stdin_rank
        self._users = m.Terminal(0, 0)  # what ours is to be like
        self._terminal: _PseudoTerminal | None = None

    def on_message(self, message: m.Message) -> bool:
        match message:
            case m.Terminal():
                self._users = message
                if self._terminal:
                    self._terminal.resize(message)
            case m.Input(data) if self._terminal:
                self._terminal.feed(data)
            case _:
                return False
        return True

    def before_rank(self, start: RankStart) -> None:
        if start.rank == self._rank:
            self._terminal = _PseudoTerminal(self._node.send, self._users)
            start.terminal = self._terminal.output, self._terminal.ranks_end
            start.stdin = os.dup(self._terminal.ranks_end)

    def on_signalled(self, signum: signal.Signals) -> None:
        if self._terminal and signum in (signal.SIGINT, signal.SIGTERM):
            self._terminal.hang_up_on_shell(self._node.ranks[self._rank or 0])


class _PseudoTerminal(StdinWriter):
    def __init__(self, send: Callable[[m.Message], None], like: m.Terminal) -> None:
        """The caller takes over `output` and `ranks_end`."""
        try:
            self.output, self.ranks_end = os.openpty()
        except OSError as error:
            raise UserError(f"cannot open a terminal for --pty: {reason(error)}", BROKEN) from None
        if len(like.modes) == 3:
            settings = termios.tcgetattr(self.ranks_end)
            settings[0], settings[1], settings[3] = like.modes
            settings[6][: len(like.keys)] = like.keys[: len(settings[6])]
            termios.tcsetattr(self.ranks_end, termios.TCSANOW, settings)
        super().__init__(os.dup(self.output), send)
        self.resize(like)

    def resize(self, like: m.Terminal) -> None:
        """The kernel tells the programs in the foreground."""
        termios.tcsetwinsize(self._fd, (like.rows, like.columns))

    def feed(self, data: bytes) -> None:
        if data:
            super().feed(data)
            return
        # A terminal has no end, only Ctrl-D. That ends one read, and is lost if a line editor starts after it.
        with contextlib.suppress(OSError, termios.error):
            os.write(self._fd, termios.tcgetattr(self._fd)[6][termios.VEOF])
        self._loop.call_later(_EOF_SECONDS, self.feed, b"")

    def hang_up_on_shell(self, conn: RankConnection) -> None:
        """An interactive shell pays no heed to TERM, and saves its history at HUP. Its job control gives it away."""
        with contextlib.suppress(OSError):
            shell, foreground = linux.Process(conn.pid), os.tcgetpgrp(self._fd)  # 0 once the session is over
            if foreground and (foreground != shell.pid or shell.ignores(signal.SIGTSTP)):
                shell.send(signal.SIGHUP)
