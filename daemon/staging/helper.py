"""Measure and trim the cache in a forked process, for a server that must never block and may start no thread.

The cache may be on a network file system that hangs, and its lock may be held by a process that is stopped.
"""

import asyncio
import contextlib
import os
import signal
import socket
from typing import Literal

from mpj.core.errors import reason
from mpj.daemon.staging.cache import Cache
from mpj.warm.forking import ForkingServer

Chore = Literal["measure", "tidy", "empty"]
_LIFE_SECONDS = 600


class CacheHelper:
    """Runs at most one process for each chore, so that they do not pile up behind a file system that hangs."""

    def __init__(self, forks: ForkingServer) -> None:
        self._forks = forks
        self._running: dict[Chore, asyncio.Task[int | str]] = {}
        self._pids: dict[Chore, int] = {}
        self.size = 0  # in bytes, when a chore last ended

    def start(self, chore: Chore) -> "asyncio.Task[int | str]":
        """Begin the chore, unless it is under way. The task gives the bytes that were freed, or what went wrong."""
        if chore not in self._running or self._running[chore].done():
            self._running[chore] = asyncio.create_task(self._run(chore))
        return self._running[chore]

    def stop(self) -> None:
        for pid in self._forks.jobs.intersection(self._pids.values()):
            os.kill(pid, signal.SIGKILL)

    async def _run(self, chore: Chore) -> int | str:
        try:
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    self._pids[chore] = self._forks.fork(lambda: _do(chore, theirs), [theirs.fileno()])
                ours.setblocking(False)
                answer = await asyncio.get_running_loop().sock_recv(ours, 1 << 16)
        except OSError as error:
            return reason(error)
        finally:
            self._pids.pop(chore, None)
        if answer[:1] != b"+":
            return answer[1:].decode(errors="replace") or "it was not finished in time"
        freed, self.size = map(int, answer.split())
        return freed


def _do(chore: Chore, sock: socket.socket) -> None:
    signal.alarm(_LIFE_SECONDS)
    cache = Cache()
    try:
        freed = cache.trim(0) if chore == "empty" else cache.trim() if chore == "tidy" else 0
        answer = f"+{freed} {cache.size()}"
    except OSError as error:
        answer = f"-{cache.folder}: {reason(error)}"
    with contextlib.suppress(OSError):
        sock.send(os.fsencode(answer))
