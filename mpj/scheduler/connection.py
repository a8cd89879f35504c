"""A client's blocking connection to the scheduler: a Unix socket on the scheduler's machine, otherwise mutual TLS."""

import contextlib
import errno
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec

from mpj.core import version
from mpj.core.errors import BROKEN, UserError, reason
from mpj.net import local, records, shared_socket
from mpj.net.tcp import tuned
from mpj.scheduler import protocol as p
from mpj.scheduler.folder import Folder

_DIAL_SECONDS = 5
_ANSWER_SECONDS = 60
_RESTART_SECONDS = 60  # for a scheduler that is being restarted
_T = TypeVar("_T")


class Unreachable(UserError):
    """The connection could not be made, or was lost."""


class Silent(Unreachable):
    """Something listens at the address, but does not answer in time."""


class Declined(UserError):
    """The scheduler answered with a `Problem` of this `kind`."""

    kind = ""


class Address(NamedTuple):
    """A host and port, or the Unix socket of the scheduler that uses `folder`. Given both, the socket goes first."""

    host: str | None = None
    port: int = p.PORT
    folder: Folder | None = None
    expected: bool = False  # a scheduler belongs here, so one that is missing is taken to be restarting
    accounts: bool = False  # the scheduler that uses `folder` is root's

    @classmethod
    def default(cls) -> "Address":
        folder = Folder()
        host = None if local.is_listening(folder.socket_name) else "127.0.0.1"
        return cls(host, folder=folder, expected=os.path.exists(folder.path / "lock"))

    @property
    def mark(self) -> Path:
        """An empty file that is made once a scheduler has answered at this host and port."""
        return Folder().path.with_name("schedulers") / str(self)

    def may_return(self) -> bool:
        return self.expected or bool(self.host and os.path.exists(self.mark))

    def remember(self) -> None:
        if self.host:
            with contextlib.suppress(OSError):
                self.mark.parent.mkdir(0o700, parents=True, exist_ok=True)
                self.mark.touch()

    def shared_sockets(self) -> list[str]:
        """The names at which this may be a scheduler with --accounts on this machine. The default address takes any."""
        if not self.host:
            return shared_socket.names(name=self.folder.socket_name) if self.folder else []
        names = shared_socket.names(self.port)
        if self.folder:
            return names or shared_socket.names()
        return names if names and _is_here(self.host) else []

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in (self.host or "") else self.host
        return f"{host}:{self.port}" if host else str(self.folder and self.folder.path)


class Client(contextlib.closing["Client"]):
    def __init__(self, address: Address, seconds: float | None = None, any_build: bool = False) -> None:
        """`seconds` is for a user who waits at a prompt: it limits each answer, and a stopped scheduler is refused.

        `any_build` is for a job that is in the queue already, which goes on under a scheduler of another build.
        """
        super().__init__(self)
        self._address = address
        self._seconds = seconds or _ANSWER_SECONDS
        self._buffer = bytearray()
        self._must_greet = not any_build
        self._would_block: type[OSError] = BlockingIOError
        try:
            self.socket = self._dial(address)
        except TimeoutError:
            raise self._silent(_DIAL_SECONDS) from None
        except OSError as error:
            advice = "start one with `mpjdaemon schedule`, or name it with --scheduler"
            raise Unreachable(f"no scheduler answers at {address} ({reason(error)}); {advice}", BROKEN) from None
        if seconds and self.socket.family == socket.AF_UNIX and local.is_stopped(self.socket):
            self.close()
            raise Silent(f"the scheduler at {address} is stopped; continue it with `fg` or `kill -CONT`", BROKEN)

    def close(self) -> None:
        self.socket.close()

    def send(self, message: p.Question | bytes) -> None:
        if self._must_greet:
            self._greet()
        self.socket.settimeout(self._seconds)
        try:
            self.socket.sendall(message if isinstance(message, bytes) else records.encode(message))
        except TimeoutError:
            raise self._silent(self._seconds) from None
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
        except msgspec.DecodeError:  # the greeting of a TLS listener, or a later build's message to a running job
            return self.receive(seconds)
        if isinstance(answer, p.Problem):
            declined = Declined(answer.text, answer.status)
            declined.kind = answer.kind
            raise declined
        return answer

    def expect(self, kind: type[_T], no_timeout: bool = False) -> _T:
        if (answer := self.receive(None if no_timeout else self._seconds)) is None:
            raise self._silent(self._seconds)
        if not isinstance(answer, kind):
            raise self._lost("it does not answer as a scheduler")
        return answer

    def ask(self, question: p.Question, kind: type[_T]) -> _T:
        self.send(question)
        endless = isinstance(question, p.Wait) or (isinstance(question, p.Read) and question.follow)
        return self.expect(kind, no_timeout=endless)

    def submit(self, entries: list[p.Entry], payloads: dict[str, BinaryIO]) -> list[p.QueuedJobView]:
        sizes = {digest: os.fstat(file.fileno()).st_size for digest, file in payloads.items()}
        for digest in self.ask(p.Submit(entries, sizes), p.Wanted).digests:
            for offset in range(0, sizes[digest], 1 << 20):
                count = min(sizes[digest] - offset, 1 << 20)
                self.send(os.pread(payloads[digest].fileno(), count, offset).ljust(count))
        return self.expect(p.Jobs).jobs

    def _greet(self) -> None:
        """Raises UserError unless the scheduler has our build."""
        self._must_greet = False
        try:
            self.ask(p.Hello(version.build()), p.Hello)
        except Declined as error:
            knows_hello = error.kind == "build"
            raise UserError(error.message if knows_hello else p.other_build("", version.build()), BROKEN) from None

    def _dial(self, address: Address) -> socket.socket:
        if (
            address.folder
            and not address.accounts
            and (not address.host or local.is_listening(address.folder.socket_name))
        ):
            return local.connect(address.folder.socket_name, _DIAL_SECONDS)
        if shared := shared_socket.connect(address.shared_sockets()):
            address.remember()
            return shared
        if not address.host:
            raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        import ssl  # slow to import, and not needed on the scheduler's machine

        from mpj.net import key

        self._would_block = ssl.SSLWantReadError
        with socket.create_connection((address.host, address.port), _DIAL_SECONDS) as sock:
            if not key.exists():
                advice = "copy it there, or if the scheduler runs with --accounts, log in to its machine"
                raise UserError(f"to reach {address} you need the cluster key, at {key.path()}; {advice}")
            try:
                secured = key.context(server=False).wrap_socket(tuned(sock))
            except ssl.SSLCertVerificationError:
                raise UserError(f"{address} has a different cluster key; give both machines the same", BROKEN) from None
        address.remember()
        return secured

    def _silent(self, seconds: float) -> Silent:
        advice = "it may be stopped, or out of reach"
        return Silent(f"no scheduler answers at {self._address} within {seconds:g} s; {advice}", BROKEN)

    def _lost(self, why: str) -> Unreachable:
        return Unreachable(f"lost the scheduler at {self._address}: {why}", BROKEN)


def _is_here(host: str) -> bool:
    from mpj.net import addresses

    try:
        return any(addresses.is_mine(str(entry[4][0])) for entry in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        return False


def with_retries(
    address: Address, work: Callable[[Client], _T], revive: Callable[[], None] | None = None, any_build: bool = False
) -> _T:
    """Run the idempotent `work`. If the scheduler is lost, or `revive` can restart it, retry until it is back."""
    deadline = time.monotonic() + (_RESTART_SECONDS if revive or address.may_return() else 0)
    told = bool(revive) or not os.isatty(2)
    while True:
        try:
            with Client(address, any_build=any_build) as client:
                try:
                    return work(client)
                except Unreachable as error:
                    if not isinstance(error, Silent):  # which has had its minute
                        deadline = time.monotonic() + _RESTART_SECONDS
                    raise
        except Unreachable:
            if time.monotonic() >= deadline:
                raise
        if not told:
            told = True
            os.write(2, f"waiting up to {_RESTART_SECONDS} s for the scheduler at {address} to return\n".encode())
        time.sleep(0.2)
        if revive:
            revive()


def use_credentials(address: Address, job: int) -> None:
    """From now on, reach daemons with a credential for this job. A new one is asked for each time."""
    import ssl

    from mpj.net import key

    last: list[tuple[float, ssl.SSLContext]] = []  # with the time until which it will do

    def ask(client: Client) -> None:
        issued = client.ask(p.Certify(job), p.Credential)
        last[:] = [(time.monotonic() + issued.seconds / 2, key.credential_context(issued.pem, issued.cluster))]

    def context() -> ssl.SSLContext:
        if last and time.monotonic() < last[0][0]:
            with contextlib.suppress(Unreachable), Client(address, _DIAL_SECONDS, any_build=True) as client:
                ask(client)
        else:
            with_retries(address._replace(expected=True), ask, any_build=True)
        return last[0][1]

    key.stand_in = context
