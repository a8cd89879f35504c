"""Knowing which nodes are up: a connection with a lease to each one's daemon."""

import asyncio
import logging
import os
import ssl
from collections.abc import Callable

from mpj.core import messages as m
from mpj.core.errors import BROKEN, UserError
from mpj.host import linux
from mpj.net import addresses, key, tls
from mpj.net.stream import Stream
from mpj.scheduler.policy.model import Node
from mpj.scheduler.server.queue import Queue

log = logging.getLogger("mpjdaemon")
_DIAL_SECONDS = 5
_RETRY_SECONDS = 1


class NodeMonitor:
    def __init__(self, queue: Queue, changed: Callable[[], None]) -> None:
        self._queue = queue
        self._changed = changed
        self._tasks: dict[tuple[str, int], asyncio.Task[None]] = {}  # by host and port
        self._heard: dict[str, m.DaemonReport] = {}

    def configure(self) -> None:
        """Follow the queue's settings. Jobs on a node that has been dropped from them run to their end."""
        settings, old = self._queue.settings, self._queue.nodes
        self._table = settings.node_table()
        self._queue.nodes = {name: old.get(name) or Node(name=name) for name in self._table}
        wanted = {(name, settings.daemon_port) for name in self._table}
        for place in self._tasks.keys() - wanted:
            self._tasks.pop(place).cancel()
        for name in self._table:
            self._describe(name)
        if new := wanted - self._tasks.keys():
            context = key.context(server=False)
            self._tasks |= {place: asyncio.create_task(self._watch(*place, context)) for place in new}
        if not self._table:
            name = os.uname().nodename.lower()
            self._queue.nodes[name] = Node(name=name, cpus=linux.usable_cores(), gpus=linux.gpu_count(), state="up")

    async def settle(self, seconds: float) -> None:
        """Wait a little for the first word from each."""
        for _ in range(int(seconds * 100)):
            if all(node.state != "unknown" for node in self._queue.nodes.values()):
                return
            await asyncio.sleep(0.01)

    def _describe(self, name: str) -> None:
        node, entry, heard = self._queue.nodes[name], self._table[name], self._heard.get(name)
        node.cpus = entry.cpus or (heard.cores if heard else 0)
        node.gpus = entry.gpus if entry.gpus is not None else heard.gpus if heard else 0
        node.rack = entry.rack

    async def _watch(self, name: str, port: int, context: ssl.SSLContext) -> None:
        while True:
            try:
                await self._listen(
                    name, await tls.dial(name, await addresses.resolve(name), port, context, _DIAL_SECONDS)
                )
                why = "its daemon has gone"
            except UserError as error:
                why = error.message
            self._set(name, "down", why)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _listen(self, name: str, stream: Stream) -> None:
        try:
            stream.send(m.Watch(lease := self._queue.settings.lease))
            stream.keep_lease(lease)
            while isinstance(report := await stream.receive(), m.DaemonReport):
                self._heard[name] = report
                self._describe(name)
                self._set(name, "draining" if report.draining else "up", "")
        finally:
            stream.abort()

    def _set(self, name: str, state: str, reason: str) -> None:
        node = self._queue.nodes[name]
        if state != node.state:
            log.info("node %s is %s%s", name, state, reason and f": {reason}")
            for job in list(self._queue.holders.values()) if state == "down" and node.state != "draining" else ():
                if any(share.host == name for share in job.shares):
                    self._queue.stop(job, BROKEN, f"lost {name}: {reason}")
            node.state, node.reason = state, reason
            self._changed()
