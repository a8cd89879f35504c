"""Grants under `--accounts`, where a job's coordinator is its user's process and cannot be relied on. No I/O.

The scheduler says in a signed permit what a job may do on its nodes, and ends there a job that has stayed too long.
"""

from mpj.core.errors import TIME_LIMIT
from mpj.net.credentials import Permit
from mpj.scheduler.allocation import Ending
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.server.state.queue import Queue

_MARGIN = 10  # seconds beyond its grace in which a job is left to end itself


class Permits:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._recalled: dict[tuple[int, int], float] = {}  # when it was first seen, by job and grant

    def of(self, job: QueuedJob, identities: dict[str, str], now: float) -> Permit:
        """`identities` has that of each node's daemon, by the node's name."""
        assert job.uid is not None
        prefix = self._queue.id_prefix(job)
        if not (job.holds and job.grant):
            return Permit(user=job.need.user, uid=job.uid, kept_prefix=prefix)
        daemons = {identities[host] for host in job.hosts if host in identities}
        return Permit(
            user=job.need.user,
            uid=job.uid,
            kept_prefix=prefix,
            job_id=job.grant.job_id,
            shares={each: [share for share in job.shares if identities.get(share.host) == each] for each in daemons},
            seconds=_seconds_left(job, now),
        )

    def end_overdue(self, now: float) -> None:
        """Finish the runs that have outstayed a recall or their time limit. Their nodes are then told to end them."""
        seen, self._recalled = self._recalled, {}
        for job in list(self._queue.holders.values()):
            if not (job.grant and job.grant.certified):
                continue
            ending = None
            if job.recall:
                since = self._recalled[job.number, job.grant.id] = seen.get((job.number, job.grant.id), now)
                ending = job.recall if now > since + job.need.grace + _MARGIN else None
            if not ending and (left := _seconds_left(job, now)) is not None and left < 0:
                ending = Ending(job.grant.id, TIME_LIMIT, f"time limit of {job.grant.time_limit:g} s reached")
            if ending:
                self._queue.finish(job, job.grant.id, ending.status, ending.reason)


def _seconds_left(job: QueuedJob, now: float) -> float | None:
    limit = job.grant and job.grant.time_limit
    return (job.started or now) + limit + job.need.grace + _MARGIN - now if limit else None
