"""Which pools starve, and which jobs must make way for one."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mpj.scheduler.policy.capacity import Capacity, until_it_fits
from mpj.scheduler.policy.fair_share import Account
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.settings import Preemption, Settings


class StarvationClock:
    def __init__(self) -> None:
        self._since: dict[tuple[str, bool], float] = {}  # by pool, and whether it is its min that it lacks

    def starved(self, accounts: dict[str, Account], rules: Preemption, now: float) -> list[tuple[Account, bool]]:
        """The neediest pool first, each with whether it is below its min. Call it at every pass."""
        hungry = []
        for pool in accounts.values():
            if pool.waiting and pool.used < pool.share:
                group = accounts[pool.group]
                own_min = group.min > sum(min(other.min, other.demand) for other in group.pools)
                if pool.used < pool.min or (own_min and group.used < min(group.min, group.share)):
                    hungry.append((pool.name, True))
                if pool.used < rules.share_fraction * pool.share:
                    hungry.append((pool.name, False))
        self._since = {key: self._since.get(key, now) for key in hungry}
        found = [
            (accounts[name], below_min)
            for (name, below_min), since in self._since.items()
            if now - since >= (rules.min_wait if below_min else rules.share_wait)
        ]
        return sorted(found, key=lambda item: (not item[1], item[0].used / item[0].share))


def choose_victims(
    job: QueuedJob,
    room: Capacity,
    running: Sequence[QueuedJob],
    accounts: dict[str, Account],
    settings: Settings,
    now: float,
) -> list[QueuedJob] | None:
    """None unless it lets the job start."""
    later = room.copy()
    for other in running:
        if other.recall:
            later.give_back(other.shares)
    rules = settings.preemption
    for widening in range(rules.rounds):
        oldest = now - rules.young * 2**widening
        young = [other for other in running if (other.started or 0) >= oldest and not other.recall]
        victims, trial = list(_expendable(young, job.pool, accounts, settings)), later.copy()
        if (count := until_it_fits(trial, job.need, (victim.shares for victim in victims))) is not None:
            return _without_needless(job, trial, victims[:count])
        if len(young) == len(running):
            break
    return None


def _expendable(
    jobs: list[QueuedJob], starved: str, accounts: dict[str, Account], settings: Settings
) -> Iterator[QueuedJob]:
    """Newest first, while its pool is above its share."""
    taken: Counter[str] = Counter()
    for job in sorted(jobs, key=lambda job: (job.started, job.number), reverse=True):
        pool = accounts[job.pool]
        if job.pool != starved and settings.pool(job.pool).preemptable and pool.used - taken[job.pool] > pool.share:
            taken[job.pool] += job.cpus
            yield job


def _without_needless(job: QueuedJob, room: Capacity, victims: list[QueuedJob]) -> list[QueuedJob]:
    needed = []
    for victim in reversed(victims):
        room.take(victim.shares)
        if not room.fits(job.need):
            room.give_back(victim.shares)
            needed.append(victim)
    return needed
