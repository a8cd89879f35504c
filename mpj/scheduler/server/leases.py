"""The scheduler's side of the allocation interface: the connection and the lease of each job's holder."""

import asyncio
import itertools
import math
import time
from dataclasses import dataclass

from msgspec.structs import replace

from mpj.core.errors import BROKEN
from mpj.core.views import Reply
from mpj.net import records
from mpj.scheduler import protocol as p
from mpj.scheduler.allocation import Offer
from mpj.scheduler.policy.capacity import Capacity
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.server.detached_jobs import DetachedJobs
from mpj.scheduler.server.queue import Queue, UnknownJob

_ANSWER_SECONDS = 6


@dataclass
class _Tenant:
    job: QueuedJob
    writer: asyncio.StreamWriter
    number: int
    said: Offer | None = None


class Leases:
    def __init__(self, queue: Queue, runners: DetachedJobs) -> None:
        self._queue = queue
        self._runners = runners
        self._tenants: dict[int, _Tenant] = {}
        self._heard: dict[int, float] = {}  # when, by attached job
        self._tickets = itertools.count()
        self._replies: dict[int, asyncio.Future[Reply]] = {}

    async def serve(self, request: p.Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        queue = self._queue
        if known := queue.store.by_token(request.token):
            job = queue.find(known.number)
        elif request.need:
            (job,) = queue.submit([(queue.draft(request.token, request.need, detached=False), None)])
        else:
            raise UnknownJob("the scheduler does not know this job", BROKEN)
        tenant = self._tenants[job.number] = _Tenant(job, writer, request.seen)
        self._heard[job.number] = time.monotonic()
        if known:  # a new job hears after the pass that it has set off
            self.update(job)
        try:
            while message := await records.receive(reader, p.Question):
                self._heard[job.number] = math.inf if message == p.Renew(pause=True) else time.monotonic()
                if isinstance(message, p.Release):
                    queue.finish(job, message.grant, message.report.status, message.report.cause or "", message.report)
                    queue.flush()
                elif isinstance(message, p.Relayed) and (reply := self._replies.pop(message.ticket, None)):
                    reply.set_result(message.reply)
        finally:
            if current := self._tenants.get(job.number) is tenant:
                del self._tenants[job.number], self._heard[job.number]
        if current and job.state not in p.FINAL:
            self._lose(job, "its mpjrun has gone")
            queue.flush()

    def update(self, job: QueuedJob) -> None:
        """Send its holder an offer, if there is news."""
        if not (tenant := self._tenants.get(job.number)) or not self._queue.is_stored(job):
            return
        offer = Offer(
            number=0,
            job=job.number,
            granted=[job.grant] if job.holds and job.grant else [],
            recalled=[job.recall] if job.recall else [],
            completed=[job.outcome] if job.outcome else [],
            reason=self._queue.reason(job),
            suspended=job.state == "suspended",
            lease=self._queue.settings.lease,
        )
        if offer != tenant.said and not tenant.writer.is_closing():
            tenant.said, tenant.number = offer, tenant.number + 1
            room = Capacity.of(
                [node for node in self._queue.nodes.values() if node.state == "up"], self._queue.holders.values()
            )
            free = {"free_cpus": room.total, "free_gpus": sum(map(len, room.gpus.values()))}
            tenant.writer.write(records.encode(replace(offer, number=tenant.number, **free)))

    def update_waiting(self) -> None:
        for tenant in self._tenants.values():
            if not tenant.job.holds:
                self.update(tenant.job)

    def check(self) -> None:
        """Call it regularly. A detached job's lock stands for its lease."""
        now, lease = time.monotonic(), self._queue.settings.lease
        for job in list(self._queue.jobs.values()):
            if job.detached:
                if job.holds and job.number not in self._tenants and self._queue.is_stored(job):
                    self._runners.check(job)
            elif job.state not in p.FINAL and now > self._heard.setdefault(job.number, now) + lease:
                self._lose(job, f"its mpjrun was silent for the lease of {lease:g} s")
                if job.number not in self._tenants:
                    del self._heard[job.number]

    def excuse(self, seconds: float) -> None:
        """The scheduler itself has stood still for so long."""
        self._heard = {number: when + seconds for number, when in self._heard.items()}

    async def ask(self, job: QueuedJob, verb: str) -> Reply:
        if not (job.holds and (tenant := self._tenants.get(job.number))):
            return Reply()
        reply = self._replies[ticket := next(self._tickets)] = asyncio.get_running_loop().create_future()
        tenant.writer.write(records.encode(p.Relay(ticket, verb)))
        await asyncio.wait([reply], timeout=_ANSWER_SECONDS)
        self._replies.pop(ticket, None)
        return reply.result() if reply.done() else Reply()

    def _lose(self, job: QueuedJob, why: str) -> None:
        if job.detached:
            return  # its folder tells, at the next check
        if job.holds and job.grant:
            job.recall = None if job.recall and job.recall.requeue else job.recall
            self._queue.finish(job, job.grant.id, BROKEN, why)
        else:
            self._queue.stop(job, BROKEN, why)
