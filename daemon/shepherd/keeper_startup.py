"""Getting a job a working keeper, and hearing from it."""

import asyncio
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from mpj.core.errors import BROKEN, UserError
from mpj.daemon.plan.plan import Plan
from mpj.daemon.shepherd.keeper_connection import KeeperConnection
from mpj.net.pipes import Reader
from mpj.rank import protocol

if TYPE_CHECKING:
    from mpj.warm.templates import Templates


class KeeperStartup:
    def __init__(
        self, plan: Plan, lifeline: int, early: KeeperConnection | None, templates: "Templates | None"
    ) -> None:
        """`early` is a keeper that was started ahead."""
        self._plan = plan
        self._lifeline = lifeline
        self._link = early
        # Modules that the user names may be the user's own, which are always read afresh.
        self._templates = None if plan.spec.preload else templates
        self._finishing = False
        self.said = b""  # what the keeper has printed

    async def start(self, on_news: Callable[[Any], None]) -> str:
        """Wait until a keeper is ready, and say how it starts ranks. Its later messages go to `on_news`."""
        loop = asyncio.get_running_loop()
        self._on_news = on_news
        for link in self._candidates():
            self._link, self.said = link, b""
            self._ready: asyncio.Future[Any] = loop.create_future()
            self._output = Reader(link.output, self._on_output)
            loop.add_reader(link.socket, self._hear, link)
            if ready := await self._ready:
                break
        if not link.is_users_python:
            self._wish(link, {"packages": [], "order": None})
        first, *more = ready[1].split("\n")
        return "\n".join([f"{first}{', from a warm template' if link.template else ''}", *more])

    def tell(self, *message: object, fds: Sequence[int] = ()) -> None:
        self._finishing = self._finishing or message == ("finish",)
        if self._link:
            self._link.send(*message, fds=fds)

    def dismiss(self) -> None:
        if self._link:
            asyncio.get_running_loop().remove_reader(self._link.socket)
            self._link.dismiss()

    def _wish(self, link: KeeperConnection, imports: dict[str, Any]) -> None:
        """Ask for a template for the next run. That of this run will do unless something new has been learned."""
        command = link.command
        if link.template and link.template.imports.get("version") == imports.get("version"):
            command, imports = protocol.Command(**link.template.recipe), link.template.imports
        if self._templates:
            self._templates.wish(command, imports | {"program": self._program()})

    def _program(self) -> str:
        return " ".join(program.python.target for program in self._plan.programs.values() if program.python)

    def _candidates(self) -> Iterator[KeeperConnection]:
        plan, lifeline, early = self._plan, self._lifeline, self._link
        if templates := self._templates:
            for template in templates.suiting(plan.commands(True)[0], self._program()):
                yield KeeperConnection(plan, lifeline, template=template, inherited=templates.inherited)
        yield early or KeeperConnection(plan, lifeline)
        # The user's interpreter cannot be a keeper. It may yet run the program, or say what is wrong.
        yield KeeperConnection(plan, lifeline, watch_python=False)

    def _on_output(self, data: bytes) -> None:
        self.said = (self.said + data)[-(64 << 10) :]

    def _hear(self, link: KeeperConnection) -> None:
        for message in link.receive():
            if message[0] == "ready":
                self._output.drain()
                self._ready.set_result(message)
            elif message[0] == "learned":
                self._wish(link, message[1])
                if message[2] and not self._templates:
                    self._on_news(("slow",))
            elif message[0] == "ended":
                asyncio.get_running_loop().remove_reader(link.socket)
                self._on_end(link, message[1])
            else:
                self._on_news(message)

    def _on_end(self, link: KeeperConnection, code: int) -> None:
        if self._finishing:
            self._on_news(("finished",))
        elif not self._ready.done() and ((link.is_users_python and code > 0) or (link.template and code >= 0)):
            self._ready.set_result(None)
        else:
            self._output.drain()
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else "was stopped"
            if code > 0:
                how = "failed: " + "".join(self.said.decode(errors="replace").splitlines()[-1:])
            raise UserError(f"the keeper, the ranks' parent process, {how}", BROKEN)
