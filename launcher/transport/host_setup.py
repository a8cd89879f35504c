"""Put this mpjrun on a host, for `mpjboot --install`. The other end is mpj/host/home_installs.py, over one login."""

import asyncio
import contextlib
import json
import os
import socket
import sys
import sysconfig
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from mpj.core.environment import Interpreter
from mpj.core.errors import UserError
from mpj.core.placement import Host
from mpj.host import home_installs, python_probe
from mpj.launcher.staging.bundles import Bundle, Bundles
from mpj.launcher.transport import subprocesses
from mpj.net.threads import in_thread

_LOGIN_SECONDS = 60
_SILENCE_SECONDS = 240
_CHUNK = 256 << 10
_BOOTSTRAP = "import sys, json; exec(json.loads(sys.stdin.buffer.readline().decode()))"
_ANY_PYTHON = (
    "for p in python3 python /usr/libexec/platform-python python3.14 python3.13 python3.12 python3.11; do "
    '$p -Ic "import json" </dev/null >/dev/null 2>&1 && exec $p -Ic "$0"; done; '
    'echo "it has no python3 on PATH; install one there" >&2; exit 1'
)
_CHECK_PYTHON = "import ssl, ctypes, zlib"
_CHECK_MPJRUN = "import mpj.daemon.boot, mpj.cli.start"


class Installed(NamedTuple):
    python: str  # the install's own
    change: str  # installed, upgraded, repaired or unchanged
    commands: str  # their folder


class Session:
    """Calls the functions of `home_installs` on a host."""

    def __init__(self, child: subprocesses.Child, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._child, self._reader, self._writer = child, reader, writer
        self._seconds = _LOGIN_SECONDS
        self._send(Path(home_installs.__file__).read_text("utf-8"))

    async def call(self, *words: object, upload: Callable[[], Awaitable[None]] | None = None) -> Any:
        """`upload` sends a file, if the host asks for it."""
        self._send(words)
        try:
            while "result" not in (answer := await self._receive()):
                if "error" in answer:
                    raise UserError(answer["error"])
                if upload and "send" in answer:
                    await upload()
        except TimeoutError:
            raise UserError(f"no answer in {self._seconds} s") from None
        except (ConnectionError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            raise UserError(self._child.last_error_line() or "the login ended without an answer") from None
        self._seconds = _SILENCE_SECONDS
        return answer["result"]

    async def send_file(self, file: BinaryIO, sent: Callable[[int, int], None]) -> None:
        self._send(size := os.fstat(file.fileno()).st_size)
        for offset in range(0, size, _CHUNK):
            self._writer.write(os.pread(file.fileno(), _CHUNK, offset))
            await asyncio.wait_for(self._writer.drain(), self._seconds)
            sent(min(offset + _CHUNK, size), size)

    def _send(self, value: object) -> None:
        self._writer.write(json.dumps(value).encode() + b"\n")

    async def _receive(self) -> Any:
        async with asyncio.timeout(self._seconds):
            await self._reader.readuntil(home_installs.MARK)
            return json.loads(await self._reader.readuntil(b"\n"))


class HostSetup:
    def __init__(self, show: Callable[[str], None]) -> None:
        """`show` names the step that is under way."""
        self._show = show
        self._bundles = Bundles(partial(asyncio.get_running_loop().call_soon_threadsafe, show))  # type: ignore[arg-type]
        self._in_turn = asyncio.Lock()
        self._transfers: dict[tuple[Session, str], tuple[int, int]] = {}

    @contextlib.asynccontextmanager
    async def login(self, host: Host, ssh_program: str | None, is_here: bool) -> AsyncIterator[Session]:
        if is_here:
            command = [sys.executable, "-Ic", _BOOTSTRAP]
        else:
            command = subprocesses.ssh(["/bin/sh", "-c", _ANY_PYTHON, _BOOTSTRAP], host, ssh_program)
        self._show("reaching the hosts")
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours, limit=1 << 20)
        with contextlib.ExitStack() as stack:
            stack.callback(writer.transport.abort)
            with theirs:
                child = subprocesses.Child(command, theirs.fileno(), theirs.fileno())
            try:
                yield Session(child, reader, writer)
            finally:
                stack.close()
                await asyncio.to_thread(child.end, time.monotonic() + 2)

    async def install(self, session: Session, host: str, is_here: bool) -> Installed:
        root, base, is_usable = await self._survey(session, [sys.executable] if is_here else [])
        if not is_usable:
            base = await self._send_python(session, root, base)
        async with self._in_turn:
            bundle = await in_thread(partial(self._bundles.of_mpjrun, host, base, f"{root}/installs"))
        is_new = await self._send(session, "installs", bundle, _CHECK_MPJRUN)
        chosen = await session.call("choose", bundle.name, self._bundles.commands)
        if chosen["before"] == bundle.name:
            change = "repaired" if is_new else "unchanged"
        else:
            change = "upgraded" if chosen["before"] else "installed"
        return Installed(f"{root}/installs/{bundle.name}/bin/python", change, chosen["commands"])

    async def _survey(self, session: Session, first: list[str]) -> tuple[str, Interpreter, bool]:
        probe = Path(python_probe.__file__).read_text("utf-8")
        answer = await session.call("survey", probe, first, sysconfig.get_python_version())
        return answer["root"], Interpreter.parse(os.fsencode(answer["probe"])), answer["usable"]

    async def _send_python(self, session: Session, root: str, old: Interpreter) -> Interpreter:
        """For a host that has no Python for mpjrun. Ours runs there only if the libraries that it uses are there."""
        try:
            if old.platform.machine != os.uname().machine:
                raise UserError(f"it is for {os.uname().machine}")
            async with self._in_turn:
                bundle = await asyncio.to_thread(self._bundles.of_python)
            await self._send(session, "pythons", bundle, _CHECK_PYTHON)
        except UserError as error:
            raise UserError(
                f"mpjrun needs Python 3.11 or later with ssl and ctypes, and {old.path} is {old.platform.python}; "
                f"install one there, as with `uv python install`. Sending this machine's failed: {error.message}"
            ) from None
        return (await self._survey(session, [f"{root}/pythons/{bundle.name}/bin/python"]))[1]

    async def _send(self, session: Session, folder: str, bundle: Bundle, check: str) -> bool:
        def sent(done: int, size: int) -> None:
            self._transfers[session, folder] = done, size
            done, size = map(sum, zip(*self._transfers.values(), strict=True))
            self._show(f"sending mpjrun, {done >> 20} of {size >> 20} MiB" if done < size else "unpacking mpjrun")

        async def upload() -> None:
            async with self._in_turn:
                self._show("packing mpjrun")
                file = await asyncio.to_thread(bundle.pack)
            await session.send_file(file, sent)

        return bool(await session.call("receive", f"{folder}/{bundle.name}", check, upload=upload))
