"""The warm templates of a daemon or of `mpj.run`'s agent, bounded in number, memory and idle time.

Each shepherd inherits the list. When its keeper is ready it sends the daemon a wish: what a template for such
jobs should have imported. The daemon grants it once the job is over, so as not to slow the job.
"""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psutil

from mpj.daemon import keeper_link
from mpj.rank import wire

_MOST = 4
_MEMORY_SHARE = 0.1
_IDLE_SECONDS = 600
# These differ from job to job, and no import reads them.
_PASSING = ("MPJ_", "_MPJ_", "PMI_", "MPI_LOCAL", "OLDPWD", "SHLVL", "PYTEST_CURRENT_TEST")

Imports = list[tuple[str, tuple[str, ...]]]


@dataclass(eq=False)
class Template:
    recipe: dict[str, Any]  # of a wire.Command
    imports: Imports
    pid: int
    socket: socket.socket
    expiry: asyncio.TimerHandle | None = None


def _recipe(command: wire.Command) -> dict[str, Any]:
    env = {name: value for name, value in command.env.items() if name != "_" and not name.startswith(_PASSING)}
    return vars(command) | {"env": env}


class Templates:
    def __init__(self) -> None:
        self._templates: list[Template] = []  # the least recently used first
        self._wishes, self._wish_box = socket.socketpair(type=socket.SOCK_DGRAM)
        self._wishes.setblocking(False)
        self._wish_box.setblocking(False)
        self._pending: dict[int, tuple[dict[str, Any], Imports]] = {}  # by the pid of the job's process
        self.job_pid = 0  # what was forked for this job, if that is not its shepherd

    # In a shepherd

    def descriptors(self) -> list[int]:
        return [self._wish_box.fileno(), *(template.socket.fileno() for template in self._templates)]

    def suiting(self, command: wire.Command) -> list[Template]:
        """Those that were started as this keeper would be, with the most imports first."""
        alike = [template for template in self._templates if template.recipe == _recipe(command)]
        return sorted(alike, key=lambda template: -len(template.imports))

    def wish(self, command: wire.Command, imports: Imports) -> None:
        with contextlib.suppress(OSError):  # too big or too many: the next job starts cold
            self._wish_box.send(wire.pack(self.job_pid or os.getpid(), _recipe(command), imports))

    # In the daemon

    def reap(self) -> Iterator[tuple[int, int]]:
        """Call it on SIGCHLD. Yields each child that has ended, with its wait status."""
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                if not os.WIFSTOPPED(found[1]):
                    self._child_ended(found[0])
                    yield found
                elif stopped := [template for template in self._templates if template.pid == found[0]]:
                    self._retire(stopped[0])  # or every later job would wait for it

    def _child_ended(self, pid: int) -> None:
        for template in [template for template in self._templates if template.pid == pid]:
            self._forget(template)
        with contextlib.suppress(BlockingIOError):
            while True:
                for shepherd, recipe, imports in wire.unpack(bytearray(self._wishes.recv(1 << 20))):
                    self._pending[shepherd] = recipe, imports
        if pid in self._pending:
            with contextlib.suppress(OSError, psutil.Error):
                self._grant(*self._pending.pop(pid))

    def clear(self) -> None:
        while self._templates:
            self._retire(self._templates[0])

    def _grant(self, recipe: dict[str, Any], imports: Imports) -> None:
        same = [template for template in self._templates if (template.recipe, template.imports) == (recipe, imports)]
        template = same[0] if same else _start(recipe, imports)
        self._templates = [other for other in self._templates if other is not template] + [template]
        if template.expiry:
            template.expiry.cancel()
        template.expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, template)
        while len(self._templates) > _MOST or self._memory() > _MEMORY_SHARE * psutil.virtual_memory().total:
            self._retire(self._templates[0])

    def _memory(self) -> int:
        return sum(psutil.Process(template.pid).memory_info().rss for template in self._templates)

    def _retire(self, template: Template) -> None:
        """Keepers that it has forked live on."""
        os.kill(template.pid, signal.SIGKILL)
        self._forget(template)

    def _forget(self, template: Template) -> None:
        self._templates.remove(template)
        template.socket.close()
        if template.expiry:
            template.expiry.cancel()


def _start(recipe: dict[str, Any], imports: Imports) -> Template:
    ours, theirs = socket.socketpair()
    # Python sets its output streams up for what they are at its start, and a rank's are pipes.
    unread, output = os.pipe()
    try:
        with theirs, contextlib.chdir("/"):
            pid = keeper_link.spawn(wire.Command(**recipe), "template", theirs, output)
    finally:
        os.close(unread)
        os.close(output)
    ours.sendall(wire.pack("imports", imports))
    return Template(recipe, imports, pid, ours)
