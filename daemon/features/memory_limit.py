"""Enforce --mem: on each rank with all that it has started, and on the job's processes on this node together.

The second limit is the kernel's if the job has a cgroup. The rest is sampled, more often as a limit comes near.
Resident sizes are cheap but count a shared page in every process, so they only decide when to look closer.
"""

import asyncio
import os
import signal
import time
from typing import NamedTuple

from mpj.core import messages as m
from mpj.core import units
from mpj.core.ranges import counted
from mpj.core.spec import CONTAINER_FOLDER
from mpj.daemon import cgroups
from mpj.daemon.shepherd.feature import Feature
from mpj.daemon.shepherd.rank_connection import RankConnection
from mpj.daemon.shepherd.shepherd import Shepherd
from mpj.host import cleanup, linux

KILLED = 128 + signal.SIGKILL
_SHORTEST, _LONGEST = 0.05, 1.0  # seconds between samples
_GROWTH = 2 << 30  # bytes a second, about as fast as a process can fill new memory
_REST = 20  # times a sample's CPU time, at the least
_YARNS_TURN = 8  # seconds over the limit. YARN looks every 3, if it looks at all, and its account is then the cause.


class _Use(NamedTuple):
    rank: int | None  # None for the whole job
    processes: list[linux.Process]
    limit: int
    used: int


class MemoryLimit(Feature):
    def __init__(self, node: Shepherd) -> None:
        plan = node.plan
        assert plan.confinement
        _, self._total, self._cgroup = plan.confinement
        self._each = plan.spec.memory or self._total
        self._grows = not (plan.share and plan.share.memory)  # by what spawned ranks bring
        # Threads cannot be told apart, and a batch script is one process that stands for all of its share's ranks.
        self._by_rank = not plan.spec.threads and self._total == self._each * max(plan.processes, 1)
        self._node = node
        self._connections = node.ranks
        self._watching: asyncio.Task[None] | None = None
        self._keeper: linux.Process | None = None
        self._older: set[int] = set()  # processes that began before the keeper, and so need no second look
        self._over = False

    def on_started(self, conn: RankConnection) -> None:
        keeper_pid = 0 if self._watching else linux.Process(conn.pid).parent
        if keeper_pid:
            self._watching = self._node.start_task(self._watch(keeper_pid))

    def on_exit(self, conn: RankConnection, end: m.Exited) -> m.Exited:
        self._check_cgroup()
        return end

    def explain_failure(self) -> bool:
        return self._check_cgroup()  # the kernel may have chosen the keeper

    def on_end(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def _watch(self, keeper_pid: int) -> None:
        self._keeper, pause = linux.Process(keeper_pid), _SHORTEST
        within, patience = time.monotonic(), _YARNS_TURN if CONTAINER_FOLDER in os.environ else 0
        while not self._over:
            await asyncio.sleep(pause)
            self._check_cgroup()
            running = {rank: conn.pid for rank, conn in self._connections.items() if conn.pid and conn.runs(rank)}
            if self._cgroup and not (self._by_rank and len(self._connections) > 1):
                pause = _LONGEST
                continue
            excesses, pause = await asyncio.to_thread(self._sample, running)
            within = within if excesses else time.monotonic()
            for use in excesses if time.monotonic() >= within + patience else ():
                self._end(use)

    def _check_cgroup(self) -> bool:
        """End the job, and return True, if the kernel has killed a part of it."""
        if ran_out := bool(self._cgroup and cgroups.has_run_out(self._cgroup)):
            self._end_job(self._total, "its cgroup ran out of memory")
        return ran_out

    def _sample(self, running: dict[int, int]) -> tuple[list[_Use], float]:
        """What is over its limit, and how long the next sample can wait."""
        began, trees = time.thread_time(), self._trees()
        total = max(self._total, self._each * len(running) * self._grows)
        ranks = [(rank, trees[pid]) for rank, pid in running.items() if self._by_rank and pid in trees]
        uses = [_measure(rank, tree, self._each) for rank, tree in ranks]
        if not (self._cgroup or any(use.used > use.limit for use in uses)):
            uses.append(_measure(None, [process for tree in trees.values() for process in tree], total))
        room = min((use.limit - use.used for use in uses), default=0)
        pause = max(min(room / _GROWTH, _LONGEST), _SHORTEST, _REST * (time.thread_time() - began))
        excesses = [use for use in uses if use.used > use.limit]
        return excesses, _SHORTEST if excesses else pause

    def _trees(self) -> dict[int, list[linux.Process]]:
        """Each of the keeper's children, with all below it. They are the ranks, and orphans."""
        assert self._keeper
        pids = {int(name) for name in linux.names_in("/proc") if name.isdigit()}
        self._older &= pids
        by_parent: dict[int, list[linux.Process]] = {}
        for process in map(linux.Process, pids - self._older):
            if process.started < self._keeper.started:
                self._older.add(process.pid)
            else:
                by_parent.setdefault(process.parent, []).append(process)
        return {child.pid: linux.tree(child.pid, by_parent) for child in by_parent.pop(self._keeper.pid, [])}

    def _end(self, use: _Use) -> None:
        how = f"sampling found {units.size(use.used)}"
        if use.rank is None:
            self._end_job(use.limit, how)
        elif self._connections[use.rank].runs(use.rank):
            detail = f"was killed for going over its memory limit of {units.size(use.limit)} (--mem): {how}"
            self._connections[use.rank].drain_output()
            self._node.send(m.Failing(use.rank, "memory", KILLED, detail))
            cleanup.kill_these(use.processes)

    def _end_job(self, limit: int, how: str) -> None:
        if not self._over:
            self._over = True
            what = f"its memory limit of {units.size(limit)} (--mem, for {counted(limit // self._each, 'rank')})"
            self._node.send(m.Refused(f"the job was killed for going over {what}: {how}", KILLED))
            self._node.signal(signal.SIGKILL)


def _measure(rank: int | None, processes: list[linux.Process], limit: int) -> _Use:
    used = sum(process.memory for process in processes)
    for _ in range(2):  # a process that ends meanwhile leaves its part of a page to the next, who counts it again
        if used > limit:
            used = sum(process.proportional_memory() for process in processes)
    return _Use(rank, processes, limit, used)
