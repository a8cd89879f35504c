"""A client's blocking connection to the scheduler: a Unix socket on the scheduler's machine, otherwise mutual TLS."""

import contextlib
import os
import socket
import time
from collections.abc import Callable
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec

from mpj.core.errors import BROKEN, UserError, reason
from mpj.net import local, records
from mpj.net.tcp import tuned
from mpj.scheduler import protocol as p
from mpj.scheduler.folder import Folder

_DIAL_SECONDS = 5
_ANSWER_SECONDS = 60
_RESTART_SECONDS = 60  # for a scheduler that is being restarted
_T = TypeVar("_T")


class Unreachable(UserError):
    """The connection could not be made, or was lost."""


class Declined(UserError):
    """The scheduler answered with a `Problem` of this `kind`."""

    kind = ""


class Address(NamedTuple):
    """A host and port or, with no host, the Unix socket of the scheduler that uses `folder`."""

    host: str | None = None
    port: int = p.PORT
    folder: Folder | None = None

    @classmethod
    def default(cls) -> "Address":
        folder = Folder()
        return cls(folder=folder) if local.is_listening(folder.socket_name) else cls("127.0.0.1")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in (self.host or "") else self.host
        return f"{host}:{self.port}" if host else str(self.folder and self.folder.path)


class Client(contextlib.closing["Client"]):
    def __init__(self, address: Address) -> None:
        super().__init__(self)
        self._address = address
        self._buffer = bytearray()
        self._would_block: type[OSError] = BlockingIOError
        try:
            self.socket = self._dial(address)
        except OSError as error:
            advice = "start one with `mpjdaemon schedule`, or name it with --scheduler"
            raise Unreachable(f"no scheduler answers at {address} ({reason(error)}); {advice}", BROKEN) from None

    def close(self) -> None:
        self.socket.close()

    def send(self, message: p.Question | bytes) -> None:
        self.socket.settimeout(_ANSWER_SECONDS)
        try:
            self.socket.sendall(message if isinstance(message, bytes) else records.encode(message))
        except OSError as error:
            raise self._lost(reason(error)) from None

    def receive(self, seconds: float | None) -> p.Answer | None:
        """The next answer, or None if none comes in time. Raises Declined if the answer is an error."""
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            self.socket.settimeout(seconds)
            try:
                data = self.socket.recv(1 << 20)
            except OSError as error:
                if isinstance(error, self._would_block) or (isinstance(error, TimeoutError) and not error.errno):
                    return None
                raise self._lost(reason(error)) from None
            if not data:
                raise self._lost("it has gone")
            self._buffer += data
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        try:
            answer: p.Answer = msgspec.json.decode(line, type=p.Answer)
        except msgspec.DecodeError:  # the version line, or a message that only a newer scheduler knows
            return self.receive(seconds)
        if isinstance(answer, p.Problem):
            declined = Declined(answer.text, answer.status)
            declined.kind = answer.kind
            raise declined
        return answer

    def expect(self, kind: type[_T], no_timeout: bool = False) -> _T:
        if not isinstance(answer := self.receive(None if no_timeout else _ANSWER_SECONDS), kind):
            raise self._lost("it does not answer as a scheduler")
        return answer

    def ask(self, question: p.Question, kind: type[_T]) -> _T:
        self.send(question)
        return self.expect(kind, no_timeout=isinstance(question, p.Wait | p.Read))

    def submit(self, entries: list[p.Entry], payloads: dict[str, BinaryIO]) -> list[p.QueuedJobView]:
        sizes = {digest: os.fstat(file.fileno()).st_size for digest, file in payloads.items()}
        for digest in self.ask(p.Submit(entries, sizes), p.Wanted).digests:
            for offset in range(0, sizes[digest], 1 << 20):
                count = min(sizes[digest] - offset, 1 << 20)
                self.send(os.pread(payloads[digest].fileno(), count, offset).ljust(count))
        return self.expect(p.Jobs).jobs

    def _dial(self, address: Address) -> socket.socket:
        if address.folder:
            return local.connect(address.folder.socket_name, _DIAL_SECONDS)
        import ssl  # slow to import, and not needed on the scheduler's machine

        from mpj.net import key

        self._would_block = ssl.SSLWantReadError
        with socket.create_connection((address.host, address.port), _DIAL_SECONDS) as sock:
            try:
                return key.context(server=False).wrap_socket(tuned(sock))
            except ssl.SSLCertVerificationError:
                raise UserError(f"{address} has a different cluster key; give both machines the same", BROKEN) from None

    def _lost(self, why: str) -> Unreachable:
        return Unreachable(f"lost the scheduler at {self._address}: {why}", BROKEN)


def with_retries(address: Address, work: Callable[[Client], _T], revive: Callable[[], None] | None = None) -> _T:
    """Run the idempotent `work`. If the scheduler is lost, or `revive` can restart it, retry until it is back."""
    deadline = time.monotonic() + (_RESTART_SECONDS if revive else 0)
    while True:
        try:
            with Client(address) as client:
                try:
                    return work(client)
                except Unreachable:
                    deadline = time.monotonic() + _RESTART_SECONDS
                    raise
        except Unreachable:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.2)
        if revive:
            revive()
