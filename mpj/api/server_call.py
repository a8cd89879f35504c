"""The caller's side of `mpj.run`: hand the call to a warm server, relay its output, and collect values and report.

The server runs the coordinator, so the caller needs no fork, event loop or signal handler.
"""

import codecs
import contextlib
import os
import selectors
import socket
import sys
from collections import defaultdict
from typing import Any, BinaryIO

from mpj.host import ipc, linux
from mpj.warm import choice, client, identity
from mpj.warm.private import PrivateServer

_private_server = PrivateServer()


def _reach_server(words: list[str]) -> socket.socket:
    """A connection to a process that waits for the call. The user's server is tried first, if the call wants it."""
    if choice.wanted(words):
        with contextlib.suppress(client.Unusable):
            sock = socket.socket(fileno=client.reach_server()[0].detach())
            sock.setblocking(True)
            return sock
    sock = _private_server.connect(identity.server_name())
    with contextlib.suppress(ConnectionError):  # the caller sees this as a missing report
        client.ask_for_process(sock)
    return sock


class Call(contextlib.ExitStack):
    def __init__(self, name: str, words: list[str], pickled: BinaryIO) -> None:
        super().__init__()
        self.values: dict[tuple[int, int], bytearray] = defaultdict(bytearray)  # pickled, by attempt and rank
        self._unread = bytearray()
        self._report: dict[str, Any] | None = None
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
        self._selector = self.enter_context(selectors.DefaultSelector())
        self._socket = _reach_server(words)
        self._selector.register(self.enter_context(self._socket), selectors.EVENT_READ)
        with contextlib.ExitStack() as far_ends:
            far_ends.callback(os.close, folder := os.open(".", os.O_PATH))
            fds = [folder]
            for stream in self._decoders:
                ours, far = os.pipe()
                self.callback(os.close, ours)
                far_ends.callback(os.close, far)
                self._selector.register(ours, selectors.EVENT_READ, stream)
                fds.append(far)
            with contextlib.suppress(ConnectionError):
                client.send_order(self._socket, "call", [name, *words], linux.umask(), [*fds, pickled.fileno()], [1, 2])

    def finish(self) -> dict[str, Any] | None:
        """Wait for the job's end, and return its report. Any exception here ends the job first."""
        try:
            self._relay(show=True)
        except BaseException:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
            self._relay(show=False)
            raise
        return self._report

    def _relay(self, show: bool) -> None:
        while self._selector.get_map():
            for key, _ in self._selector.select():
                try:
                    data = os.read(key.fd, 1 << 20)
                except ConnectionError:
                    data = b""
                if not data:
                    self._selector.unregister(key.fd)
                if not key.data:
                    self._take(data)
                elif show and (stream := getattr(sys, key.data)):
                    stream.write(self._decoders[key.data].decode(data, final=not data))
                    stream.flush()

    def _take(self, data: bytes) -> None:
        self._unread += data
        for message in ipc.unpack(self._unread):
            match message:
                case ("value", attempt, rank, piece):
                    self.values[attempt, rank] += piece
                case ("report", report):
                    self._report = report
