"""Start shepherds in the containers that YARN has granted, and find out from YARN why one has ended.

A NodeManager keeps its own copy of all that a container is sent. So the job's key stays here, and each container gets
a ticket, which is spent when its shepherd calls.
"""

import asyncio
import contextlib
import json
import os
import re
import shlex
from collections.abc import Callable
from typing import NamedTuple, Protocol

from mpj.core.errors import BROKEN, UserError
from mpj.daemon.shepherd_start import SETTINGS_MARK
from mpj.launcher.request import Request
from mpj.launcher.transport import connect, subprocesses
from mpj.launcher.transport.call_back import CallBack
from mpj.launcher.transport.connect import Loss
from mpj.net import addresses, key, tls

_DIAGNOSTICS_SECONDS = 6  # a node reports to the ResourceManager every second, and that to us


class Place(NamedTuple):
    container: str
    host: str


class Application(Protocol):
    """What this transport needs of YARN's allocator."""

    places: dict[str, Place]  # by the name of the job's node
    losses: dict[str, Loss | None]  # by container; None for one that has ended well
    on_loss: Callable[[], None]

    def poll(self) -> None: ...
    def hurry(self) -> None: ...
    def start(self, container: str, command: str, secret: str) -> None: ...


class Containers(CallBack):
    def __init__(self, request: Request, application: Application) -> None:
        super().__init__(request)
        self._application = application
        self._news = asyncio.Event()
        self._tickets = tls.Tickets()
        application.on_loss = self._on_loss

    async def close(self, grace: float) -> None:
        self._application.on_loss = lambda: None
        await super().close(grace)

    async def explain(self, host: str) -> Loss | None:
        container, losses = self._application.places[host].container, self._application.losses
        self._application.hurry()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DIAGNOSTICS_SECONDS):
                while container not in losses:
                    self._news.clear()
                    await self._news.wait()
        return losses.get(container)

    def _on_loss(self) -> None:
        """A shepherd may outlive its container's end in YARN's books, as on a node that YARN has lost."""
        self._news.set()
        for name, owner in self._owners.items():
            if self._application.losses.get(self._application.places[name].container):
                owner.conn.stream.abort()

    def _listen(self, secret: bytes) -> tuple[tls.Listener, dict[str, object]]:
        context, certificate = key.ticket_context(secret)
        return tls.Listener("::", 0, context, tickets=self._tickets), {"certificate": certificate}

    async def _start(self, hosts: list[str], settings: dict[str, object]) -> dict[str, str]:
        places = {name: self._application.places[name] for name in hosts}
        found = await addresses.resolve_all(list({place.host for place in places.values()}))
        for container, host in places.values():
            # The cluster may not know this machine's name.
            ours = list(filter(None, map(addresses.source_for, found[host])))
            own = settings | {"addresses": ours, "ticket": self._tickets.issue()}
            self._application.start(container, _command(), f"{SETTINGS_MARK}{json.dumps(own)}\n")
        return {place.container: name for name, place in places.items()}

    def _check(self) -> None:
        self._application.poll()
        for name, place in self._application.places.items():
            if place.container in self._application.losses:
                if loss := self._application.losses[place.container]:
                    raise UserError(loss.what, loss.status)
                raise UserError(f"{place.container} on {name} ended before the job could start", BROKEN)


def _command() -> str:
    """A container's command. It has the user's home if it runs as that home's owner, and else its own folder."""
    home = shlex.quote(os.path.expanduser("~"))
    shepherd = shlex.join([*subprocesses.on_any_host(connect.SHEPHERD), "container"])
    script = f"export HOME={home}; test -O {home} || HOME=$PWD; exec {shepherd} 2><LOG_DIR>/stderr"
    return re.sub(r'[\\"$`]', r"\\\g<0>", script)  # YARN puts it between double quotes, as it is
