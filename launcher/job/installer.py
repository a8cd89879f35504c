"""The coordinator's part in --install: tell each node which packages it needs, and send those that it lacks."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from mpj.core import messages as m
from mpj.core.environment import Requirements
from mpj.core.errors import UserError
from mpj.core.spec import Payload
from mpj.host import linux
from mpj.launcher.request import Request, chunk_of
from mpj.launcher.staging.resolution import Resolution
from mpj.launcher.transport.nodes import Nodes
from mpj.net.pipes import raise_descriptor_limit
from mpj.net.threads import in_thread

_NAMES = {"mpich": "MPICH", "openmpi": "Open MPI"}


class Installer:
    def __init__(
        self,
        request: Request,
        wanted: Requirements,
        nodes: Nodes,
        show: Callable[[str], None],
        say: Callable[[str], None],
    ) -> None:
        """`show` names the step that is under way, and `say` prints a line."""
        self._request, self._wanted, self._nodes, self._say = request, wanted, nodes, say
        self._loop, self._show_now = asyncio.get_running_loop(), show
        self.heard: dict[int, m.Describe] = {}  # by node
        self._was_slow = False
        self._answered: set[int] = set()
        self._resolution: Resolution | None = None
        self._mpi: str = request.spec.mpi or ""
        self.packages: dict[str, Payload] = {}  # by digest
        self._tars: dict[str, BinaryIO] = {}
        self._in_turn = asyncio.Lock()  # which keeps a node's chunks in order

    async def answer(self) -> None:
        """Answer the nodes that wait, once all have been heard. The oldest goes first, and fixes the versions."""
        async with self._in_turn:
            if len(self.heard) < len(self._nodes.connections):
                return
            resolution = self._resolution = self._resolution or self._new_resolution()
            waiting = sorted(self.heard.keys() - self._answered, key=self._age)
            self._answered.update(waiting)
            answers = {}
            for node in waiting:
                host, about = self._nodes.names[node], self.heard[node]
                self._check(host, about)
                is_here = about.machine == linux.machine_identity() and os.path.exists(about.python)
                python = os.fsdecode(about.python) if is_here else None
                answers[node] = await in_thread(partial(resolution.packages, host, about.platform, python))
            for node, packages in answers.items():
                self.packages |= {package.digest: package for package in packages}
                self._nodes.send(node, m.Packages(packages))
            if self._was_slow:
                self._show("getting the nodes ready")

    async def send_chunk(self, node: int, want: m.ChunkRequest) -> None:
        async with self._in_turn:
            if want.digest not in self._tars:
                from mpj.launcher.staging import packages  # a second run needs no tarfile

                assert self._resolution
                pack = partial(packages.pack, self._resolution.cache, self.packages[want.digest])
                self._tars[want.digest] = await in_thread(pack)
            self._nodes.send(node, chunk_of(self._tars[want.digest], want))

    def drop_files(self) -> None:
        while self._tars:
            self._tars.popitem()[1].close()

    def _show(self, step: str) -> None:
        self._was_slow = True
        self._loop.call_soon_threadsafe(self._show_now, step)

    def _new_resolution(self) -> Resolution:
        raise_descriptor_limit()  # each package is locked in the cache
        spec = self._request.spec
        kinds = (self.heard[node].platform.mpi for node in sorted(self.heard))
        self._mpi = self._mpi or next(filter(None, kinds), "mpich")
        wheels = filter(None, [*(section.wheel for section in spec.sections), *spec.wheels])
        files = {wheel: self._request.payloads[wheel.digest] for wheel in wheels}
        return Resolution(self._wanted, files, spec.environ, spec.cwd, self._mpi, self._show)

    def _age(self, node: int) -> list[list[int]]:
        platform = self.heard[node].platform
        return [
            [int(part) for part in text.split(".") if part] for text in (platform.python, platform.glibc, str(node))
        ]

    def _check(self, host: str, about: m.Describe) -> None:
        theirs, ours = about.platform.python.rpartition(".")[0], self._wanted.caller
        if self._request.spec.call and theirs != ours:
            raise UserError(f"{host} has Python {theirs}, which cannot load a function from Python {ours}")
        if about.platform.mpi not in ("", self._mpi):
            self._say(f"{host} has {_NAMES[about.platform.mpi]}, but all ranks need {_NAMES[self._mpi]}; adding that")
