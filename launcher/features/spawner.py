"""MPI_Comm_spawn: choosing hosts for the new ranks, reaching any that are new, and starting their world."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable

from mpj.core import hosts as host_lists
from mpj.core import messages as m
from mpj.core.errors import UserError
from mpj.core.limits import MAX_RANKS
from mpj.core.placement import Host, Placement
from mpj.daemon.matching import is_own_name
from mpj.launcher.job.state import JobState, Phase
from mpj.launcher.transport.nodes import NodeConnection, Nodes
from mpj.net.addresses import is_loopback


def choose(hosts: list[Host], load: Counter[str], count: int) -> list[str]:
    """Pick a host for each new rank: free slots in order, then the fewest ranks to a slot. Updates `load`."""

    def fullness(host: Host) -> float:
        share = load[host.name.lower()] / (host.slots or 1)
        return share if share >= 1 else 0

    chosen = []
    for _ in range(count):
        roomy = [host for host in hosts if host.max_slots is None or load[host.name.lower()] < host.max_slots]
        if not roomy:
            raise UserError("max_slots leaves no room for more ranks")
        chosen.append(min(roomy, key=fullness).name)
        load[chosen[-1].lower()] += 1
    return chosen


class Spawner:
    def __init__(
        self, nodes: Nodes, job: JobState, add_host: Callable[[str], Awaitable[NodeConnection]] | None
    ) -> None:
        self._nodes = nodes
        self._job = job
        self._add_host = add_host
        self._lock = asyncio.Lock()
        self._replies: dict[tuple[int, int], asyncio.Future[str | None]] = {}  # by node and world

    def replied(self, node: int, world: int, problem: str | None) -> None:
        if reply := self._replies.pop((node, world), None):
            reply.set_result(problem)

    async def spawn(self, spawn: m.Spawn, listen: Callable[[int], None], admit: Callable[[range], None]) -> int:
        """Returns the world's number. `listen` is told of each new node, and `admit` of the ranks before they start."""
        async with self._lock:
            nodes = self._nodes
            chosen = self._place(spawn)
            for host in dict.fromkeys(chosen):
                if host.lower() not in nodes.of_name:
                    await self._add_node(host, listen)
            placement = Placement.of((nodes.names[nodes.of_name[host.lower()]], 0) for host in chosen)
            spawned = nodes.new_world(spawn, placement)
            everyone = range(len(nodes.connections))
            for node, problem in enumerate(await asyncio.gather(*(self._ask(node, spawned) for node in everyone))):
                if problem:
                    raise UserError(problem if len(everyone) == 1 else f"on {nodes.names[node]}: {problem}")
            self._check_running()
            admit(nodes.add_world(spawned))
            for conn in nodes.connections:
                conn.stream.send(m.Go(spawned.world))
            return spawned.world

    def _check_running(self) -> None:
        if self._job.phase is not Phase.RUNNING:
            raise UserError("the job is ending")

    def _place(self, spawn: m.Spawn) -> list[str]:
        sizes = [app.size for app in spawn.apps]
        if min(sizes) < 0 or not 0 < sum(sizes) <= MAX_RANKS - len(self._nodes.of_rank):
            raise UserError(f"it asked for {sum(sizes):,} ranks, and a job may have 1 to {MAX_RANKS:,}")
        load = Counter(self._nodes.placement.host(rank).lower() for rank in self._job.running)
        return [host for app in spawn.apps for host in choose(self._hosts(app, spawn.parent), load, app.size)]

    def _hosts(self, app: m.App, parent: int) -> list[Host]:
        ours = {host.name.lower(): host for host in self._nodes.hosts}
        if not app.hosts:
            return list(ours.values())
        wanted = []
        for host in host_lists.parse_list(os.fsdecode(app.hosts), "the info key `host`"):
            name = host.name.lower()
            if name not in ours and (is_loopback(name) or (len(ours) == 1 and is_own_name(name))):
                name = self._nodes.placement.host(parent).lower()
            if name not in ours:
                raise UserError(f"{host.name} is not a host of this job; name it with -hosts or -f")
            wanted.append(Host(ours[name].name, host.slots or ours[name].slots, ours[name].max_slots))
        return wanted

    async def _add_node(self, host: str, listen: Callable[[int], None]) -> None:
        assert self._add_host
        conn = await self._add_host(host)
        self._check_running()
        if (node := self._nodes.add(host, conn)) is None:
            return
        listen(node)
        if problem := await self._expect(node, 0):
            raise UserError(problem)
        conn.stream.send(m.Go())
        for spawned in self._nodes.spawned_worlds:
            conn.stream.send(spawned)
            conn.stream.send(m.Go(spawned.world))

    def _ask(self, node: int, spawned: m.SpawnedWorld) -> asyncio.Future[str | None]:
        self._nodes.send(node, spawned)
        return self._expect(node, spawned.world)

    def _expect(self, node: int, world: int) -> asyncio.Future[str | None]:
        return self._replies.setdefault((node, world), asyncio.get_running_loop().create_future())
