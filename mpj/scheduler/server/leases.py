"""The scheduler's side of `allocation.py`: send offers to each job's lease holder, and fail jobs whose lease expires.

The holder is an attached mpjrun, or a detached job's coordinator. Its side is in `allocators/lease_client.py`.
"""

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
class _Holder:
    job: QueuedJob
    writer: asyncio.StreamWriter
    number: int
    last_offer: Offer | None = None


class Leases:
    def __init__(self, queue: Queue, detached_jobs: DetachedJobs) -> None:
        self._queue = queue
        self._detached_jobs = detached_jobs
        self._holders: dict[int, _Holder] = {}
        self._renewed: dict[int, float] = {}  # the time of the last message, by attached job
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
        holder = self._holders[job.number] = _Holder(job, writer, request.seen)
        self._renewed[job.number] = time.monotonic()
        if known:  # a new job gets its first offer after the pass that it has triggered
            self.update(job)
        try:
            while message := await records.receive(reader, p.Question):
                self._renewed[job.number] = math.inf if message == p.Renew(pause=True) else time.monotonic()
                if isinstance(message, p.Release):
                    queue.finish(job, message.grant, message.report.status, message.report.cause or "", message.report)
                    queue.flush()
                elif isinstance(message, p.Relayed) and (reply := self._replies.pop(message.ticket, None)):
                    reply.set_result(message.reply)
        finally:
            if current := self._holders.get(job.number) is holder:
                del self._holders[job.number], self._renewed[job.number]
        if current and job.state not in p.FINAL:
            self._lose(job, "its mpjrun has gone")
            queue.flush()

    def update(self, job: QueuedJob) -> None:
        """Send the job's holder an offer, if anything has changed."""
        if not (holder := self._holders.get(job.number)) or not self._queue.is_stored(job):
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
        if offer != holder.last_offer and not holder.writer.is_closing():
            holder.last_offer, holder.number = offer, holder.number + 1
            capacity = Capacity.of(self._queue.nodes_up(), self._queue.holders.values())
            free = {"free_cpus": capacity.total, "free_gpus": sum(map(len, capacity.gpus.values()))}
            holder.writer.write(records.encode(replace(offer, number=holder.number, **free)))

    def update_waiting(self) -> None:
        for holder in self._holders.values():
            if not holder.job.holds:
                self.update(holder.job)

    def check(self) -> None:
        """Expire leases; call it regularly. A detached job has a file lock in place of a lease."""
        now, lease = time.monotonic(), self._queue.settings.lease
        for job in list(self._queue.jobs.values()):
            if job.detached:
                if job.holds and job.number not in self._holders and self._queue.is_stored(job):
                    self._detached_jobs.check(job)
            elif job.state not in p.FINAL and now > self._renewed.setdefault(job.number, now) + lease:
                self._lose(job, f"its mpjrun was silent for the lease of {lease:g} s")
                if job.number not in self._holders:
                    del self._renewed[job.number]

    def extend_all(self, seconds: float) -> None:
        """Extend every lease by the time for which the scheduler itself was stalled."""
        self._renewed = {number: when + seconds for number, when in self._renewed.items()}

    async def ask(self, job: QueuedJob, verb: str) -> Reply:
        if not (job.holds and (holder := self._holders.get(job.number))):
            return Reply()
        reply = self._replies[ticket := next(self._tickets)] = asyncio.get_running_loop().create_future()
        holder.writer.write(records.encode(p.Relay(ticket, verb)))
        await asyncio.wait([reply], timeout=_ANSWER_SECONDS)
        self._replies.pop(ticket, None)
        return reply.result() if reply.done() else Reply()

    def _lose(self, job: QueuedJob, why: str) -> None:
        if job.detached:
            return  # the next check reads the outcome from the job's folder
        if job.holds and job.grant:
            job.recall = None if job.recall and job.recall.requeue else job.recall
            self._queue.finish(job, job.grant.id, BROKEN, why)
        else:
            self._queue.stop(job, BROKEN, why)
