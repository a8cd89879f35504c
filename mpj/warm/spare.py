"""A process that is forked ahead, so that the next job waits neither for a fork nor for its first page faults."""

import contextlib
import os
import signal
import socket
from collections.abc import Callable

from mpj.warm.forking import ForkingServer


class Spare:
    def __init__(
        self, forks: ForkingServer, rehearse: Callable[[], None], job: Callable[[socket.socket], None]
    ) -> None:
        """It runs `rehearse` at once, and `job` when it is given a connection. It ends with the server."""

        def wait() -> None:
            rehearse()
            with theirs:
                fds = socket.recv_fds(theirs, 1, 1)[1]
            if fds:
                job(socket.socket(fileno=fds[0]))

        self._forks = forks
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.pid = forks.fork(wait, [theirs.fileno()])
        self._templates = list(forks.templates.kept)

    def give(self, sock: socket.socket) -> bool:
        """False, and it is dismissed, if it has died or its list of templates is out of date."""
        if self._templates == self._forks.templates.kept:
            with contextlib.suppress(OSError), self._socket:
                return bool(socket.send_fds(self._socket, [b"!"], [sock.fileno()]))
        self.dismiss()
        return False

    def dismiss(self) -> None:
        self._socket.close()
        if self.pid in self._forks.jobs:
            self._forks.jobs.remove(self.pid)
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
