"""A forking server's templates: interpreters with a program's imports made, bounded in number, memory and idle time.

Each job inherits the list, and has its keeper forked by a template that suits it. At its end it sends the server a
wish: what a template for that program should have imported. The server grants wishes when a job's process has ended,
and before it forks the next, so they neither slow a job nor come too late for the next one.
"""

import asyncio
import contextlib
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpj.host import ipc, linux
from mpj.rank import protocol

IDLE_SECONDS = 600
_MOST = 12
_MEMORY_SHARE = 0.1
_START_SECONDS = 2  # for a new template to read a long list of imports

# Only "program" and "packages" are read here. Equal ones mean the same template.
Imports = dict[str, Any]
Spawn = Callable[[protocol.Command, str, socket.socket, int], int]


@dataclass(eq=False)
class Template:
    recipe: dict[str, Any]  # the fields of a protocol.Command
    imports: Imports
    pid: int
    socket: socket.socket
    used: float = 0  # on the monotonic clock
    expiry: asyncio.TimerHandle | None = None

    def other_variables(self, command: protocol.Command) -> list[str]:
        """The names of those in which a keeper that is started by `command` would differ."""
        return sorted({name for name, _ in self.recipe["env"].items() ^ _recipe(command)["env"].items()})


def _recipe(command: protocol.Command) -> dict[str, Any]:
    env = {name: value for name, value in command.env.items() if not protocol.is_passing(name)}
    return vars(command) | {"env": env}


class Templates:
    def __init__(self, spawn: Spawn) -> None:
        """`spawn` starts an interpreter with a role, a socket and an output pipe, and returns its pid."""
        self._spawn = spawn
        self.kept: list[Template] = []  # the least recently used first
        self.inherited: list[int] = []  # beyond the standard three
        self._too_big: deque[tuple[dict[str, Any], Imports]] = deque(maxlen=_MOST)
        self._wishes, self._wish_box = socket.socketpair(type=socket.SOCK_DGRAM)
        self._wishes.setblocking(False)
        self._wish_box.setblocking(False)

    # In a job

    def descriptors(self) -> list[int]:
        return [self._wish_box.fileno(), *(template.socket.fileno() for template in self.kept), *self.inherited]

    def inherit(self, slots: list[int]) -> None:
        """The job's ranks are to inherit the descriptors with these numbers, so our sockets must have others."""
        self.inherited = slots
        self._wish_box = socket.socket(fileno=linux.move_aside(self._wish_box.detach(), slots))
        for template in self.kept:
            template.socket = socket.socket(fileno=linux.move_aside(template.socket.detach(), slots))

    def suiting(self, command: protocol.Command, program: str) -> list[Template]:
        """The one for this program that was started most nearly as this keeper would be. It may yet decline the job."""
        wanted = program, _recipe(command) | {"env": None}
        near = [each for each in self.kept[::-1] if (each.imports["program"], each.recipe | {"env": None}) == wanted]
        return sorted(near, key=lambda each: len(each.other_variables(command)))[:1]

    def wish(self, command: protocol.Command, imports: Imports) -> None:
        """It travels in a file, because it may be too long for a datagram."""
        with contextlib.suppress(OSError), linux.file_in_memory(ipc.pack(_recipe(command), imports))[0] as file:
            socket.send_fds(self._wish_box, [b"!"], [file.fileno()])

    # In the server

    def grant_wishes(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                for fd in socket.recv_fds(self._wishes, 1, 1)[1]:
                    with open(fd, "rb") as file:
                        file.seek(0)
                        wishes = bytearray(file.read())
                    for recipe, imports in ipc.unpack(wishes):
                        with contextlib.suppress(OSError):
                            self._grant(recipe, imports)

    def child_changed(self, pid: int, status: int) -> None:
        """A child of the server has ended or stopped. Every later job would wait for a stopped template."""
        for template in [template for template in self.kept if template.pid == pid]:
            (self._retire if os.WIFSTOPPED(status) else self._forget)(template)

    def describe(self) -> list[dict[str, object]]:
        return [
            {
                "pid": template.pid,
                "program": template.imports["program"],
                "python": template.recipe["executable"],
                "folder": template.recipe["wdir"],
                "packages": template.imports["packages"],
                "memory": memory,
                "idle_seconds": round(time.monotonic() - template.used, 3),
            }
            for template, memory in self._sizes().items()
        ]

    def clear(self) -> None:
        while self.kept:
            self._retire(self.kept[0])

    def _grant(self, recipe: dict[str, Any], imports: Imports) -> None:
        template = None
        for older in [each for each in self.kept if each.recipe == recipe]:
            if older.imports == imports:
                template = older
            elif older.imports["program"] == imports["program"]:
                self._retire(older)
        if (recipe, imports) in self._too_big:
            return
        template = template or self._start(recipe, imports)
        self.kept = [other for other in self.kept if other is not template] + [template]
        if template.expiry:
            template.expiry.cancel()
        template.used = time.monotonic()
        template.expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, template)
        if len(self.kept) > _MOST:
            self._retire(self.kept[0])

    def _start(self, recipe: dict[str, Any], imports: Imports) -> Template:
        ours, theirs = socket.socketpair()
        # Python sets its output streams up for what they are at its start, and a rank's are pipes.
        unread, output = os.pipe()
        try:
            with theirs, contextlib.chdir("/"):
                pid = self._spawn(protocol.Command(**recipe), "template", theirs, output)
        finally:
            os.close(unread)
            os.close(output)
        ours.settimeout(_START_SECONDS)
        ours.sendall(ipc.pack("imports", imports))
        ours.setblocking(True)
        template = Template(recipe, imports, pid, ours)
        asyncio.get_running_loop().add_reader(ours, self._imported, template)
        return template

    def _imported(self, template: Template) -> None:
        """It writes a byte when its imports are made, so now its memory is known."""
        with contextlib.suppress(OSError):
            if template.socket.recv(64):
                self._bound_memory()
                return
        self._retire(template)

    def _sizes(self) -> dict[Template, int]:
        return {found: linux.Process(found.pid).memory for found in self.kept}

    def _bound_memory(self) -> None:
        allowed, sizes = _MEMORY_SHARE * _memory_limit(), self._sizes()
        for template, size in sizes.items():
            if size > allowed:  # it must neither push the others out, nor be made again after each run
                self._too_big.append((template.recipe, template.imports))
                self._retire(template)
        while sum(map(sizes.__getitem__, self.kept)) > allowed:
            self._retire(self.kept[0])

    def _retire(self, template: Template) -> None:
        """Keepers that it has forked live on. It is our unreaped child, so the pid is still its own."""
        os.kill(template.pid, signal.SIGKILL)
        self._forget(template)

    def _forget(self, template: Template) -> None:
        self.kept.remove(template)
        asyncio.get_running_loop().remove_reader(template.socket)
        template.socket.close()
        if template.expiry:
            template.expiry.cancel()


def _memory_limit() -> int:
    """The machine's memory, or the lowest limit of the cgroups that this process is in."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError, ValueError):  # "max"
                    limits.append(int(Path(f"/sys/fs/cgroup/{controllers}{folder}/{name}").read_text()))
    return min(limits)
