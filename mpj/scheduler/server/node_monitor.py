"""Track which nodes are up, by keeping a leased connection to each node's daemon. Jobs on a lost node are stopped."""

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
        self._reports: dict[str, m.DaemonReport] = {}

    def configure(self) -> None:
        """Monitor the nodes in the queue's settings. Jobs on a node that was removed from them run to their end."""
        settings, old = self._queue.settings, self._queue.nodes
        self._table = settings.node_table()
        self._queue.nodes = {name: old.get(name) or Node(name=name) for name in self._table}
        wanted = {(name, settings.daemon_port) for name in self._table}
        for place in self._tasks.keys() - wanted:
            self._tasks.pop(place).cancel()
        for name in self._table:
            self._update_resources(name)
        if new := wanted - self._tasks.keys():
            context = key.context(server=False)
            self._tasks |= {place: asyncio.create_task(self._watch(*place, context)) for place in new}
        if not self._table:
            name = os.uname().nodename.lower()
            self._queue.nodes[name] = Node(name=name, cpus=linux.usable_cores(), gpus=linux.gpu_count(), state="up")

    async def settle(self, seconds: float) -> None:
        """Wait up to `seconds` for every node to be known as up or down."""
        for _ in range(int(seconds * 100)):
            if all(node.state != "unknown" for node in self._queue.nodes.values()):
                return
            await asyncio.sleep(0.01)

    def _update_resources(self, name: str) -> None:
        node, entry, report = self._queue.nodes[name], self._table[name], self._reports.get(name)
        node.cpus = entry.cpus or (report.cores if report else 0)
        node.gpus = entry.gpus if entry.gpus is not None else report.gpus if report else 0
        node.rack = entry.rack

    async def _watch(self, name: str, port: int, context: ssl.SSLContext) -> None:
        while True:
            try:
                stream = await tls.dial(name, await addresses.resolve(name), port, context, _DIAL_SECONDS)
                await self._listen(name, stream)
                why = "its daemon has gone"
            except UserError as error:
                why = error.message
            self._set_state(name, "down", why)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _listen(self, name: str, stream: Stream) -> None:
        try:
            stream.send(m.Watch(lease := self._queue.settings.lease))
            stream.keep_lease(lease)
            while isinstance(report := await stream.receive(), m.DaemonReport):
                self._reports[name] = report
                self._update_resources(name)
                self._set_state(name, "draining" if report.draining else "up", "")
        finally:
            stream.abort()

    def _set_state(self, name: str, state: str, reason: str) -> None:
        node = self._queue.nodes[name]
        if state != node.state:
            log.info("node %s is %s%s", name, state, reason and f": {reason}")
            for job in list(self._queue.holders.values()) if state == "down" and node.state != "draining" else ():
                if any(share.host == name for share in job.shares):
                    self._queue.stop(job, BROKEN, f"lost {name}: {reason}")
            node.state, node.reason = state, reason
            self._changed()
