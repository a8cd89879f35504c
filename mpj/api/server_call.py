"""The caller's side of one `mpj.run`: handing it to a warm server, and relaying what comes back."""

import atexit
import codecs
import contextlib
import json
import os
import selectors
import socket
import subprocess
import sys
import threading
from collections import defaultdict
from typing import Any, BinaryIO

from mpj.core.calls import PIECE, REPORT
from mpj.host import linux
from mpj.warm import choice, client


class _PrivateServer:
    """One for each process, started at its first call."""

    def __init__(self) -> None:
        self._reset()
        atexit.register(self._dismiss)
        os.register_at_fork(after_in_child=self._reset)

    def connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        ours.setblocking(True)  # whatever default the caller has set
        with theirs, self._lock:
            if not self._process or self._process.poll() is not None:
                self._start()
            socket.send_fds(self._socket, [b"!"], [theirs.fileno()])
        return ours

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        if hasattr(self, "_socket"):
            self._socket.close()

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", client.SERVER],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ,  # without what an MPI library has set from C
                cwd="/",
                start_new_session=True,
            )

    def _dismiss(self) -> None:
        if self._process:
            self._socket.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)


_private_server = _PrivateServer()


def _reach_server(words: list[str]) -> socket.socket:
    """A connection to a process that waits for the call. The user's server is tried first, if the call wants it."""
    if choice.wanted(words):
        with contextlib.suppress(client.Unusable):
            sock = socket.socket(fileno=client.reach_server()[0].detach())
            sock.setblocking(True)
            return sock
    sock = _private_server.connect()
    with contextlib.suppress(ConnectionError):  # the lack of a report tells of it
        client.ask_for_process(sock)
    return sock


class Call(contextlib.ExitStack):
    def __init__(self, name: str, words: list[str], pickled: BinaryIO) -> None:
        super().__init__()
        self._pieces: dict[tuple[int, int], bytearray] = defaultdict(bytearray)  # by attempt and rank
        self._unread = bytearray()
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
        return json.loads(self._pieces.pop((0, REPORT), b"null"))  # type: ignore[no-any-return]

    def take_value(self, attempt: int, rank: int) -> bytearray:
        return self._pieces.pop((attempt, rank), bytearray())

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
        while len(self._unread) >= PIECE.size:
            attempt, rank, size = PIECE.unpack_from(self._unread)
            if len(self._unread) < (end := PIECE.size + size):
                return
            self._pieces[attempt, rank] += self._unread[PIECE.size : end]
            del self._unread[:end]
