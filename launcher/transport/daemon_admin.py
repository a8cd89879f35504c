"""Boot, query, clean and halt the daemons of many hosts at once, for `mpjdaemon`."""

import asyncio
import subprocess
import time
from typing import Literal, NamedTuple

from mpj.core import messages as m
from mpj.core.errors import UserError
from mpj.core.placement import Host
from mpj.launcher.transport import subprocesses
from mpj.launcher.transport.connect import is_here
from mpj.net import addresses, key, tls

_DIAL_SECONDS = 5
_ANSWER_SECONDS = 30
_BOOT = "mpj.daemon.boot"


class Outcome(NamedTuple):
    host: str
    ok: bool
    state: str
    report: m.DaemonReport | None = None


class Admin:
    def __init__(self, port: int, ssh_program: str | None = None, listen: str | None = None, force: bool = False):
        self._port = port
        self._ssh_program = ssh_program
        self._listen = listen
        self._force = force
        self._tls = key.context(server=False)

    async def on_all(self, verb: str, hosts: list[Host]) -> list[Outcome]:
        return await asyncio.gather(*(self._on_one(verb, host) for host in hosts))

    async def _on_one(self, verb: str, host: Host) -> Outcome:
        try:
            if verb == "boot":
                return await self._boot(host)
            report = await self._ask("halt" if verb == "halt" else "clean" if verb == "clean" else "status", host.name)
        except UserError as error:
            if verb == "halt" and isinstance(error, tls.NoAnswer) and error.refused:
                return Outcome(host.name, True, "not running")
            return Outcome(host.name, False, error.message)
        state = {"halt": "halted", "clean": "cleaned"}.get(verb, "draining" if report.draining else "running")
        return Outcome(host.name, True, state, report)

    async def _ask(self, verb: Literal["status", "halt", "clean"], host: str) -> m.DaemonReport:
        stream = await tls.dial(host, await addresses.resolve(host), self._port, self._tls, _DIAL_SECONDS)
        stream.send(m.AdminRequest(verb, measure_cache=True))
        try:
            async with asyncio.timeout(_ANSWER_SECONDS if verb != "status" else tls.HANDSHAKE_SECONDS):
                report = await stream.receive()
                if verb == "halt":
                    await stream.receive()
        except TimeoutError:
            report = None
        finally:
            stream.abort()
        if not isinstance(report, m.DaemonReport):
            raise UserError(report.message if isinstance(report, m.Refused) else "the daemon did not answer")
        return report

    async def _boot(self, host: Host) -> Outcome:
        try:
            return Outcome(host.name, True, "already running", await self._ask("status", host.name))
        except tls.NoAnswer:
            problem = await self._start_daemon(host)
        try:  # under two names of one machine, one start loses the race for the port, and that is no failure
            return Outcome(host.name, True, "started", await self._ask("status", host.name))
        except tls.NoAnswer as no_answer:
            raise UserError(problem or f"started, but {no_answer.message}; is a firewall in the way?") from None

    async def _start_daemon(self, host: Host) -> str | None:
        if not (self._ssh_program or host.user or host.port) and is_here(host.name, await addresses.resolve(host.name)):
            command = subprocesses.own_command(_BOOT)
        else:
            command = subprocesses.over_ssh(_BOOT, host, self._ssh_program)
        listen = self._listen or (host.name if addresses.is_loopback(host.name) else "::")
        settings: dict[str, object] = {
            "key": key.path().read_text("utf-8"),
            "listen": addresses.shown(listen, self._port),
            "force": self._force,
        }
        child = subprocesses.Child(command, settings, subprocess.DEVNULL)
        deadline = time.monotonic() + _ANSWER_SECONDS
        while (status := child.wait(0)) is None and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        problem = child.last_error_line() or (
            f"ssh ended with {status}" if status else f"no answer in {_ANSWER_SECONDS} s"
        )
        child.end(0)
        return None if status == 0 else problem
