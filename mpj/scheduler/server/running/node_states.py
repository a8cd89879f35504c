"""Which nodes may be given jobs, with no I/O: what their daemons say goes in, and each node's state comes out.

Losing sight of a node ends no job, since the fault may be the scheduler's own. A job's coordinator has its own lease
with each node, and ends the job if it loses one.

A node is asked which jobs it runs when it comes into reach, when a job has failed on it, and while a job on it is a
suspect. Its CPUs are granted again only once the ranks that had them are gone.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass

from mpj.scheduler.server.running.leases import Leases
from mpj.scheduler.server.state.queue import Queue

log = logging.getLogger("mpjdaemon")


@dataclass
class _Link:
    """A node's connection, while it has one."""

    draining: bool
    leftovers: list[str] | None = None  # this queue's jobs that it runs without a grant; None until it has been asked


class NodeStates:
    def __init__(self, queue: Queue, leases: Leases, changed: Callable[[], None]) -> None:
        self._queue = queue
        self._leases = leases
        self._changed = changed
        self._links: dict[str, _Link] = {}

    def reported(self, name: str, draining: bool) -> None:
        """Its daemon has answered, or has begun to drain."""
        self._links.setdefault(name, _Link(draining)).draining = draining
        self._update(name)

    def lost(self, name: str, why: str) -> None:
        self._links.pop(name, None)
        self._queue.refusals.forget(name)  # its daemon may have been restarted to mend it
        self._set(name, "down", why)

    def to_ask(self, name: str) -> list[str] | None:
        """The ids of the jobs to revoke there, if the node is to be asked now which jobs it runs."""
        job_ids = self._leases.suspects_on(name) + self._queue.lingering_on(name)
        return job_ids if job_ids or ((link := self._links.get(name)) and link.leftovers != []) else None

    def to_end(self, name: str) -> list[str]:
        """The ids of the jobs that have no grant, and that the node may still run."""
        link = self._links.get(name)
        return self._queue.lingering_on(name) + ((link and link.leftovers) or [])

    def doubt_all(self) -> None:
        """Have every node asked again for the jobs that it runs without a grant."""
        for link in self._links.values():
            link.leftovers = link.leftovers or None

    def answered(self, name: str, asked: Collection[str], running: Collection[str]) -> None:
        """`asked` is what `to_ask` returned for this question."""
        self._leases.not_running(gone := set(asked) - set(running))
        if self._queue.cleared(name, gone):
            self._changed()
        if (link := self._links.get(name)) and link.leftovers != []:
            link.leftovers = self._queue.without_grant(running)
            self._update(name)

    def refresh(self) -> None:
        """Set nodes aside, or take them back, as the queue's refusals say."""
        self._links = {name: link for name, link in self._links.items() if name in self._queue.nodes}
        for name in self._links:
            self._update(name)

    def _update(self, name: str) -> None:
        link = self._links[name]
        if link.draining:
            self._set(name, "draining", "")
        elif link.leftovers:
            self._set(name, "down", f"it still runs {link.leftovers[0]}, a job of this queue's that has no grant")
        elif link.leftovers is not None:
            why = self._queue.set_aside(name)
            self._set(name, "down" if why else "up", why)

    def _set(self, name: str, state: str, reason: str) -> None:
        node = self._queue.nodes[name]
        if state != node.state:
            log.info("node %s is %s%s", name, state, reason and f": {reason}")
            self._changed()
        if state != node.state or name in self._links:  # the first reason for a loss says most
            node.state, node.reason = state, reason
