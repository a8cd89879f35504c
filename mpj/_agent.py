"""The caller's side of one `mpj.run`: handing it to the agent, and relaying what comes back."""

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
from mpj.rank import linux


class _Agent:
    """One for each process, started at its first call."""

    def __init__(self) -> None:
        self._reset()
        atexit.register(self._dismiss)
        os.register_at_fork(after_in_child=self._reset)

    def hand_over(self, fds: list[int]) -> None:
        with self._lock:
            if not self._process or self._process.poll() is not None:
                self._start()
            socket.send_fds(self._socket, [b"!"], fds)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        if hasattr(self, "_socket"):
            self._socket.close()

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "mpj.cli.agent", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ,  # without what an MPI library has set from C
                cwd="/",
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def _dismiss(self) -> None:
        if self._process:
            self._socket.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)


_agent = _Agent()


class Call(contextlib.ExitStack):
    def __init__(self, name: str, words: list[str], pickled: BinaryIO) -> None:
        super().__init__()
        self._pieces: dict[tuple[int, int], bytearray] = defaultdict(bytearray)  # by attempt and rank
        self._unread = bytearray()
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
        self._selector = self.enter_context(selectors.DefaultSelector())
        self._socket, theirs = socket.socketpair()
        self._selector.register(self.enter_context(self._socket), selectors.EVENT_READ)
        with contextlib.ExitStack() as far_ends:
            fds = [far_ends.enter_context(theirs).fileno(), pickled.fileno()]
            for stream in self._decoders:
                ours, far = os.pipe()
                self.callback(os.close, ours)
                far_ends.callback(os.close, far)
                self._selector.register(ours, selectors.EVENT_READ, stream)
                fds.append(far)
            _agent.hand_over(fds)
        call = {"name": name, "words": words, "environ": dict(os.environ), "cwd": os.getcwd(), "umask": linux.umask()}
        self._socket.setblocking(True)  # whatever default the caller has set
        self._socket.sendall(json.dumps(call).encode() + b"\n")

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
