"""Sum CPU time by user and pool, over the jobs that the queue has on record."""

from mpj.scheduler import protocol as p
from mpj.scheduler.server.state.queue import Queue


def of(queue: Queue, now: float) -> p.Usage:
    """A running job adds the time for which it has held its CPUs so far. The largest user comes first."""
    sums = {(user, pool): [jobs, granted, used] for user, pool, jobs, granted, used in queue.store.usage()}
    for job in queue.holders.values():
        row = sums.setdefault((job.need.user, job.pool), [0, 0, 0])
        row[0] += not job.cpu_granted
        row[1] += job.cpus * max(now - (job.started or now), 0)
    rows = [
        p.UsageView(
            user=user, pool=pool, jobs=int(jobs), granted_cpu_seconds=round(granted, 3), cpu_seconds=round(used, 3)
        )
        for (user, pool), (jobs, granted, used) in sums.items()
    ]
    return p.Usage(sorted(rows, key=lambda row: -row.granted_cpu_seconds))
