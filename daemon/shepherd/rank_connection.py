"""The shepherd's ends of one rank's pipes and sockets."""

import asyncio
import contextlib
import os
import re
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from mpj.core.errors import printable
from mpj.core.messages import STDERR, STDOUT, VALUE, Debugging, Exited, Failing, Handover, InputTaken, Message, Output
from mpj.host import linux
from mpj.rank import protocol

if TYPE_CHECKING:
    from mpj.daemon.pmi.wireup import Wireup

DESCRIPTORS = 4  # that the shepherd holds for each rank
_READ_SIZE = 256 << 10
_USUAL_PIPE = 64 << 10
_MAX_PIPE = 1 << 20  # the most that Linux lets a pipe hold
_MAX_NOTE = 8 << 20
# MPICH tells no launcher about an abort of a communicator with one rank; it only prints this and exits.
_ABORT_LINE = rb"Abort\((-?\d+)\) on node \d+"
# Without its help files, as from a wheel, Open MPI prints only the topic of its complaint.
_TRIPPED = "|".join([*protocol.TRIPWIRE.values(), r"(?s:no-pmix-but.*find-available:not-valid)"]).encode()
_FATAL = rb": Fatal error in |MPI_ERRORS_ARE_FATAL"


class Reader:
    """Reads a descriptor whenever it has data and the receiver has room."""

    def __init__(self, fd: int, deliver: Callable[[bytes], None], credit: int | None = None) -> None:
        self.fd = fd
        self._deliver = deliver
        self._credit = credit
        self._wider = min(credit or 0, _MAX_PIPE)  # for the pipe, once it has been seen full
        self.on_flood: Callable[[], None] | None = None  # called then, if there is credit left
        self._loop = asyncio.get_running_loop()
        os.set_blocking(fd, False)
        self._loop.add_reader(fd, self._read)

    def allow(self, count: int) -> None:
        if self._credit is not None and self.fd >= 0:
            if self._credit <= 0 < self._credit + count:
                self._loop.add_reader(self.fd, self._read)
            self._credit += count

    def drain(self) -> None:
        """Take what has been written so far, whatever the credit, so that it comes ahead of what follows."""
        left = _MAX_PIPE
        while left > 0 and self.fd >= 0 and (count := self._read(_READ_SIZE)):
            left = left - count if count == _READ_SIZE else 0
        if self.fd >= 0 and (self._credit is None or self._credit > 0):
            self._read()  # its end, if that has come

    def close(self) -> None:
        if self.fd >= 0:
            self._loop.remove_reader(self.fd)
            os.close(self.fd)
            self.fd = -1

    def _take(self, size: int) -> bytes:
        return os.read(self.fd, size)

    def _read(self, size: int = 0) -> int:
        try:
            data = self._take(size or min(_READ_SIZE, self._credit or _READ_SIZE))
        except BlockingIOError:
            return 0
        except ConnectionError:
            data = b""
        if flooded := self._wider > len(data) >= _USUAL_PIPE:
            linux.widen_pipe(self.fd, self._wider)
            self._wider = 0
        if not data:
            self.close()
        elif self._credit is not None:
            self._credit -= len(data)
            if self._credit <= 0:
                self._loop.remove_reader(self.fd)
        self._deliver(data)
        if flooded and self.on_flood and self._credit and self._credit > 0:
            self.on_flood()
        return len(data)


class _ReaderOfDescriptors(Reader):
    def __init__(self, fd: int, deliver: Callable[[bytes], None]) -> None:
        self.received: list[int] = []
        super().__init__(fd, deliver)

    def _take(self, size: int) -> bytes:
        with socket.socket(fileno=os.dup(self.fd)) as sock:
            data, fds, _, _ = socket.recv_fds(sock, size, 8, socket.MSG_CMSG_CLOEXEC)
        self.received += fds
        return data

    def drain(self) -> None:
        while self.fd >= 0 and self._read():  # a read stops short at each descriptor
            pass


class Feeder:
    """Writes relayed input into a rank's pipe, and asks for more once it is all in."""

    def __init__(self, fd: int, send: Callable[[Message], None]) -> None:
        self._fd = fd
        self._send = send
        self._pending = b""
        self._loop = asyncio.get_running_loop()
        os.set_blocking(fd, False)
        send(InputTaken())

    def feed(self, data: bytes) -> None:
        self._pending = data
        if data:
            self._loop.add_writer(self._fd, self._write)
        else:
            os.close(self._fd)

    def _write(self) -> None:
        try:
            self._pending = self._pending[os.write(self._fd, self._pending) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # it has closed its input, so no more is asked for
            self._loop.remove_writer(self._fd)
            return
        if not self._pending:
            self._loop.remove_writer(self._fd)
            self._send(InputTaken())


class RankLink:
    def __init__(
        self,
        rank: int,
        window: int,
        send: Callable[[Message], None],
        wireup: "Wireup",
        pipes: socket.socket | None = None,
    ) -> None:
        self._rank = rank
        self._wireup = wireup
        self._send = send
        self._window = window
        self._notes_buffer = bytearray()
        self._last_words = b""
        self._used: set[int] = set()
        self._began = time.monotonic()
        self._ended = False
        self.finalized = False
        self.pid = 0
        self.comments: dict[int, str] = {}  # by rank
        self.threads: dict[int, tuple[int, int]] = {}  # for ranks that are threads, Python's id and the kernel's
        pairs = [os.pipe(), os.pipe(), _socket_pair(), _socket_pair()]
        (stdout, stderr, notes, pmi), self.far_ends = map(list, zip(*pairs, strict=True))
        self.outputs = {
            (rank, STDOUT): Reader(stdout, lambda data: self._pass_on(STDOUT, data), window),
            (rank, STDERR): Reader(stderr, self.on_stderr, window),
        }
        self._notes = _ReaderOfDescriptors(notes, self._on_notes)
        self._pmi = Reader(pmi, lambda data: wireup.on_pmi(rank, data))
        if pipes:
            self.outputs[rank, STDOUT].on_flood = lambda: self._hand_over(pipes)

    def _hand_over(self, pipes: socket.socket) -> None:
        """A coordinator on this machine can read a busy pipe itself, which saves most of the copying."""
        stdout = self.outputs[self._rank, STDOUT]
        with contextlib.suppress(OSError):
            socket.send_fds(pipes, [b"."], [stdout.fd])
            self._send(Handover(self._rank))
            stdout.close()

    def answer(self, data: bytes) -> None:
        """A PMI client waits for each reply, so there is room for it unless the rank has gone."""
        with contextlib.suppress(OSError):
            os.write(self._pmi.fd, data)

    def stop_serving(self) -> None:
        """A request that a dead rank has left must not make a file after the sweep."""
        self._notes.close()

    def drain_output(self) -> None:
        for reader in self.outputs.values():
            reader.drain()

    def drain(self) -> None:
        self._notes.drain()
        self._pmi.drain()
        self.drain_output()

    def ends(self, exit: Exited) -> list[Message]:
        """What the end of the process means for its ranks."""
        self._ended = True
        return [self._completed(exit)]

    def runs(self, rank: int) -> bool:
        return not self._ended

    def _completed(self, exit: Exited) -> Exited:
        comment = self.comments.get(exit.rank, "")
        return msgspec.structs.replace(exit, wall_seconds=time.monotonic() - self._began, comment=comment)

    def abort_code(self) -> int | None:
        found = re.search(_ABORT_LINE, self._last_words)
        return int(found[1]) if found else None

    def tripped(self) -> bool:
        """Whether Open MPI started here, unforeseen."""
        return bool(re.search(_TRIPPED, self._last_words))

    def explained(self, news: Failing) -> Failing:
        """The library's own fatal errors arrive as aborts too."""
        self.drain_output()
        by_library = news.how == "aborted" and re.search(_FATAL, self._last_words)
        return msgspec.structs.replace(news, how="fatal") if by_library else news

    def on_stderr(self, data: bytes) -> None:
        self._last_words = (self._last_words + data[-4096:])[-4096:]
        self._pass_on(STDERR, data)

    def _pass_on(self, stream: int, data: bytes) -> None:
        """The end of a stream that was never used is no news, and would be two of a quiet rank's three messages."""
        if data or stream in self._used:
            self._used.add(stream)
            self._send(Output(self._rank, stream, data))

    def _on_notes(self, data: bytes) -> None:
        self._notes_buffer += data
        try:
            for note in protocol.unpack(self._notes_buffer):
                self._hear(self._rank, note)
        except (EOFError, ValueError, TypeError):  # a program wrote to a descriptor that is not its own
            self._notes_buffer.clear()
        if len(self._notes_buffer) > _MAX_NOTE:
            self._notes_buffer.clear()

    def _hear(self, rank: int, note: Any) -> None:
        match note:
            case ("finalized",):
                self.finalized = True
            case ("comment", str(text)):
                self.comments[rank] = printable(text)
            case ("debugging", bool(now)):
                self._send(Debugging(now))
            case ("stream", int(stream)) if self._notes.received:
                self.outputs[rank, stream] = Reader(
                    self._notes.received.pop(0), lambda data: self._send(Output(rank, stream, data)), self._window
                )
            case ("pmix", list(libraries)):
                os.write(self._notes.fd, protocol.pack(self._wireup.pmix_variables(self._rank, libraries)))
            case ("failing", how, int(status), str(detail), bytes(traceback), bool(finalized)):
                self._drain_rank(rank)
                self._send(Failing(rank, how, status, printable(detail), traceback, finalized))

    def _drain_rank(self, rank: int) -> None:
        for stream in (STDOUT, STDERR, VALUE):
            if reader := self.outputs.get((rank, stream)):
                reader.drain()


def _socket_pair() -> tuple[int, int]:
    ours, theirs = socket.socketpair()
    return ours.detach(), theirs.detach()
