"""A rank's socket to its caller. The shepherd gets the far end, and relays it or passes it on."""

from __future__ import annotations

import _socket

from .. import protocol
from ..hooks import notes
from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Channel:
    def __init__(self) -> None:
        self._socket, theirs = _socket.socketpair()
        self._socket.setblocking(True)  # whatever default the program has set
        for end in (self._socket, theirs):
            end.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, protocol.CALL_BUFFER)
        notes.send("calls", fds=[theirs.fileno()])
        theirs.close()
        self._decoder = wire.Decoder()

    def receive(self) -> wire.Message | None:
        """The next message, or None once the caller has finished."""
        try:
            while not self._decoder.messages:
                if not (count := self._socket.recv_into(self._decoder.space, 0, _socket.MSG_WAITALL)):
                    return None
                self._decoder.filled(count)
        except ConnectionError:
            return None
        return self._decoder.messages.popleft()

    def send(self, *fields: Any, attached: wire.Attachment | None = None) -> None:
        try:
            for piece in wire.encode(fields, attached):
                self._socket.sendall(piece, _socket.MSG_NOSIGNAL)
        except ConnectionError:  # the caller has gone, and the job is about to be ended
            return

    def close(self) -> None:
        self._socket.close()
