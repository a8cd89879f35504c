"""Mutual TLS over TCP. The listener bounds the number and the duration of unauthenticated connections."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import Callable, Coroutine

from mpj.core.errors import BROKEN, UserError, reason
from mpj.net.addresses import shown
from mpj.net.stream import READ_SIZE, Stream
from mpj.net.tcp import listen, tuned

HANDSHAKE_SECONDS = 10
# Past these limits, the oldest unauthenticated peer is dropped. Those that have sent no byte are counted apart, so that
# idle connections cannot push out a handshake.
_MAX_SILENT = 128
_MAX_HANDSHAKING = 32
_TICKET_LENGTH = 64
_WILDCARDS = ("0.0.0.0", "::")
_Handler = Callable[[Stream], Coroutine[None, None, None]]


class NoAnswer(UserError):
    """No TCP connection could be made."""

    refused = False  # the machine is there, and says that nothing listens


class Tickets:
    """Secrets that each admit one connection, for peers that can be sent nothing without a copy being kept."""

    def __init__(self) -> None:
        self._unused: set[bytes] = set()

    def issue(self) -> str:
        ticket = os.urandom(_TICKET_LENGTH // 2).hex()
        self._unused.add(ticket.encode())
        return ticket

    async def take(self, reader: asyncio.StreamReader) -> None:
        """Raises PermissionError unless the peer begins with an unused ticket."""
        try:
            self._unused.remove(await reader.readexactly(_TICKET_LENGTH))
        except (KeyError, EOFError):
            raise PermissionError("no ticket") from None


async def dial(
    host: str, addresses: list[str], port: int, tls: ssl.SSLContext, seconds: float, ticket: str = ""
) -> Stream:
    sock = await _connect(host, addresses, port, seconds)
    try:
        reader, writer = await asyncio.open_connection(
            sock=sock, ssl=tls, server_hostname="", limit=READ_SIZE, ssl_handshake_timeout=HANDSHAKE_SECONDS
        )
    except ssl.SSLCertVerificationError:
        raise UserError(
            f"{shown(host, port)} has a different cluster key; give both machines the same", BROKEN
        ) from None
    except OSError as error:
        why = getattr(error, "reason", None) or reason(error)
        raise UserError(f"what answers at {shown(host, port)} is not a working mpjdaemon ({why})", BROKEN) from None
    writer.write(ticket.encode())
    return Stream(reader, writer)


async def _connect(host: str, addresses: list[str], port: int, seconds: float) -> socket.socket:
    why, refused = "the name is unknown", False
    for address in addresses:
        family, *_, target = socket.getaddrinfo(address.encode(), port, flags=socket.AI_NUMERICHOST)[0]
        try:
            sock = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        except OSError as error:
            why = reason(error)
            continue
        sock.setblocking(False)
        try:
            async with asyncio.timeout(seconds):
                await asyncio.get_running_loop().sock_connect(sock, target)
            return tuned(sock)
        except OSError as error:
            sock.close()
            why = os.strerror(error.errno) if error.errno else f"no reply in {seconds:g} s"
            refused = refused or error.errno == errno.ECONNREFUSED
    failure = NoAnswer(f"no daemon answers at {shown(host, port)} ({why})", BROKEN)
    failure.refused = refused
    raise failure


class Listener:
    def __init__(
        self,
        host: str,
        port: int,
        tls: ssl.SSLContext,
        inherited: socket.socket | None = None,
        tickets: Tickets | None = None,
    ) -> None:
        """Listen at the host and port, or on a socket that does so already. With `tickets`, a peer must have one."""
        self._tickets = tickets
        self._socket = inherited or listen(host, port)
        self._socket.setblocking(False)
        self._tls = tls
        self._silent: dict[asyncio.Task[None], None] = {}
        self._handshaking: dict[asyncio.Task[None], None] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.host, self.port = self._socket.getsockname()[:2]
        self.only_address: str | None = None if self.host in _WILDCARDS else self.host

    async def serve(self, on_peer: _Handler, rejected: Callable[[str], None]) -> None:
        """Runs until cancelled. `on_peer` gets each peer that has proved it holds the key, or a ticket."""
        loop = asyncio.get_running_loop()
        with self._socket:
            while True:
                try:
                    sock, peer = await loop.sock_accept(self._socket)
                except OSError:  # out of descriptors, or the peer has already left
                    await asyncio.sleep(0.1)
                    continue
                task = asyncio.create_task(self._admit(sock, peer[0], on_peer, rejected))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                await asyncio.sleep(0)  # let it take its place in the queue

    async def _admit(self, sock: socket.socket, peer: str, on_peer: _Handler, rejected: Callable[[str], None]) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        reader, transport = asyncio.StreamReader(READ_SIZE), None
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                _queue(task, self._silent, _MAX_SILENT)
                await _readable(sock)
                self._silent.pop(task, None)
                _queue(task, self._handshaking, _MAX_HANDSHAKING)
                transport, protocol = await loop.connect_accepted_socket(
                    lambda: asyncio.StreamReaderProtocol(reader), tuned(sock), ssl=self._tls
                )
                if self._tickets:
                    await self._tickets.take(reader)
        except (OSError, asyncio.CancelledError) as error:
            if transport:
                transport.abort()
            loop.call_soon(sock.close)  # after a transport that was being made has let go of it
            rejected(f"{peer}: {getattr(error, 'reason', None) or type(error).__name__}")
            return
        finally:
            self._silent.pop(task, None)
            self._handshaking.pop(task, None)
        await on_peer(Stream(reader, asyncio.StreamWriter(transport, protocol, reader, loop)))


def _queue(task: "asyncio.Task[None]", waiting: "dict[asyncio.Task[None], None]", most: int) -> None:
    waiting[task] = None
    if len(waiting) > most:
        oldest = next(iter(waiting))
        del waiting[oldest]
        oldest.cancel()


async def _readable(sock: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sock, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sock)
