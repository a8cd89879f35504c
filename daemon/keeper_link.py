"""The shepherd's end of its keeper: starting it, and talking to it."""

import contextlib
import os
import signal
import socket
from collections.abc import Iterator
from typing import Any

from mpj.core.errors import NOT_RUNNABLE, Refusal, reason
from mpj.daemon.plan import Plan
from mpj.rank import wire


class KeeperLink:
    def __init__(self, plan: Plan, lifeline: int, watch_python: bool = True) -> None:
        """The keeper holds `lifeline` open, so the launcher sees it close only when both of us are done."""
        keeper, commands = plan.commands(watch_python)
        self.is_users_python = any(command.fork for command in commands.values())
        self.socket, theirs = socket.socketpair()
        self.output, said = os.pipe()  # what it prints, such as warnings from preloaded packages
        self._buffer = bytearray()
        theirs.set_inheritable(True)
        try:
            os.umask(plan.spec.umask)
            os.chdir(keeper.wdir)
            self.pid = os.posix_spawn(
                keeper.executable,
                [*keeper.argv, "keeper", str(theirs.fileno())],
                keeper.env,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, said, 1),
                    (os.POSIX_SPAWN_DUP2, said, 2),
                ],
                setsigmask=(),
                setsigdef=(signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGQUIT),
            )
        except OSError as error:
            raise Refusal(f"cannot run {keeper.executable}: {reason(error)}", NOT_RUNNABLE) from None
        finally:
            theirs.close()
            os.close(said)
        fields = {section: vars(command) for section, command in commands.items()}
        self.send("job", fields, plan.spec.preload, plan.scratch, plan.kvs_name, fds=[lifeline])

    def send(self, *message: object, fds: list[int] | None = None) -> None:
        """This blocks, but the keeper reads promptly and the shepherd never sends far ahead."""
        data = wire.pack(*message)
        with contextlib.suppress(ConnectionError):  # `receive` reports it
            sent = socket.send_fds(self.socket, [data[:4]], fds) if fds else 0
            self.socket.sendall(data[sent:])

    def receive(self) -> Iterator[Any] | None:
        """The messages that have come, or None if the keeper has gone. Call it when the socket is readable."""
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionError:
            return None
        self._buffer += data
        return wire.unpack(self._buffer) if data else None
