"""Finding, describing and stopping the user's warm servers on this machine."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Iterable
from typing import Any

from mpj.core.errors import BROKEN, UserError
from mpj.host import ipc, linux
from mpj.warm import client, identity

_MOST = 4
_LEAVING_SECONDS = 5


def survey() -> list[dict[str, Any]]:
    """What each server says of itself. One that does not answer has only a pid, and None for its idle time."""
    return list(filter(None, map(_describe, _names())))


def are_too_many() -> bool:
    return len(_names()) > _MOST


def _names() -> list[str]:
    prefix = identity.prefix()
    return sorted({name for name in linux.abstract_sockets() if name.startswith(prefix)})


def _describe(name: str) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, EOFError), socket.socket(fileno=client.connect(name).detach()) as sock:
        sock.settimeout(client.PATIENCE)
        sock.sendall(client.DESCRIBE)
        try:
            return dict(ipc.receive(sock)[0][0])
        except TimeoutError:
            unknown = dict.fromkeys(["python", "memory", "jobs", "idle_seconds"])
            return {"pid": linux.peer(sock)[0], **unknown, "templates": []}
    return None


def stop(servers: Iterable[dict[str, Any]]) -> None:
    """Wait until they and their templates have gone. Those share a server's session, which no job does."""
    processes = [linux.Process(server["pid"]) for server in servers]
    sessions = {process.pid for process in processes if client.SERVER in process.command().split("\0")}
    for signum in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            if process.pid in sessions:
                process.send(signum)
                process.send(signal.SIGCONT)
        deadline = time.monotonic() + _LEAVING_SECONDS
        while (left := _members(sessions)) and time.monotonic() < deadline:
            time.sleep(0.01)
        if not left:
            return
    raise UserError(f"process {left[0]} of a warm server does not end", BROKEN)


def stop_surplus() -> None:
    """Keep the few that were used last."""
    servers = sorted(survey(), key=lambda server: (server["idle_seconds"] is None, server["idle_seconds"]))
    stop(servers[_MOST:])


def _members(sessions: set[int]) -> list[int]:
    found = []
    for siblings in linux.children().values() if sessions else ():
        for process in siblings:
            with contextlib.suppress(OSError):
                if process.state not in "ZX" and os.getsid(process.pid) in sessions:
                    found.append(process.pid)
    return found
