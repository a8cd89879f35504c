"""A two-way stream of messages over any asyncio connection."""

import asyncio
import contextlib
import socket

from mpj.core.messages import Message
from mpj.net.frames import Decoder, encode

_READ_SIZE = 1 << 20


class Stream:
    """The caller has sent the greeting. Sending never waits: credits bound what can pile up."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, decoder: Decoder | None = None
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._decoder = decoder or Decoder()

    @classmethod
    async def over(cls, sock: socket.socket, decoder: Decoder | None = None) -> "Stream":
        return cls(*await asyncio.open_connection(sock=sock, limit=_READ_SIZE), decoder)

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode(message))

    async def receive(self) -> Message | None:
        """The next message, or None once the peer has gone. Raises Refusal for a peer that makes no sense."""
        while (message := self._decoder.next()) is None:
            try:
                data = await self._reader.read(_READ_SIZE)
            except OSError:
                return None
            if not data:
                return None
            self._decoder.feed(data)
        return message

    async def close(self) -> None:
        """Send what is still buffered, then hang up."""
        self._writer.close()
        with contextlib.suppress(OSError):
            await self._writer.wait_closed()

    def abort(self) -> None:
        self._writer.transport.abort()
