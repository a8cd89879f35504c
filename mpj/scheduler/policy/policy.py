"""Who runs where, with no I/O: jobs, nodes and the time in; grants and victims out.

Pools take turns by their standing, and each offers its next job. The first job that does not fit gets the one
reservation. After it, a job starts only if it will end before the reserved one can begin, or uses what that will not
need. A job never passes one of its own pool that has no reservation, so a blocked pool drains until its turn comes.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mpj.core.ranges import counted
from mpj.core.spec import Share
from mpj.scheduler.policy import fair_share
from mpj.scheduler.policy.capacity import Capacity, until_it_fits
from mpj.scheduler.policy.fair_share import Account
from mpj.scheduler.policy.model import Node, QueuedJob
from mpj.scheduler.policy.preemption import StarvationClock, choose_victims
from mpj.scheduler.settings import Settings

_Standing = tuple[int, float, int, str]  # promised, below min, owed, or any other; then how far; then the oldest job
_ANYWHERE: list[tuple[list[str] | None, str]] = [(None, "")]


@dataclass
class Decision:
    accounts: dict[str, Account] = field(default_factory=dict)
    grants: list[tuple[QueuedJob, list[Share]]] = field(default_factory=list)
    victims: list[QueuedJob] = field(default_factory=list)
    starved: str = ""  # the pool for which they go
    reasons: dict[int, str] = field(default_factory=dict)  # by job
    pool_reasons: dict[str, str] = field(default_factory=dict)  # for the rest of a pool's jobs
    unfinished: bool = False  # it stopped at the most grants for a pass

    def reason(self, job: QueuedJob) -> str:
        return self.reasons.get(job.number) or self.pool_reasons.get(job.pool, "it is about to be considered")


class Policy:
    """What is remembered from one pass to the next."""

    def __init__(self) -> None:
        self._hunger = StarvationClock()
        self._owed: int | None = None  # a job for which CPUs have stood idle keeps its place
        self._owed_was_passed = False
        self._promised: int | None = None  # a job for which others were preempted
        self._preempted_at = -math.inf

    def decide(
        self,
        settings: Settings,
        nodes: Sequence[Node],
        waiting: Sequence[QueuedJob],
        running: Sequence[QueuedJob],
        now: float,
    ) -> Decision:
        """`nodes` are those that are up, and `waiting` is in order of number."""
        turn = _Pass(settings, nodes, waiting, running, now)
        turn.run(self._promised, self._owed)
        blocked = {job.number for job in turn.heads.values()}
        if not turn.decision.unfinished:
            self._promised = self._promised if self._promised in blocked else None
            if self._owed not in blocked:
                self._owed = turn.reserver.number if turn.reserver and turn.room.total else None
                self._owed_was_passed = False
        starved = self._hunger.starved(turn.decision.accounts, settings.preemption, now)
        if self._promised is None and now >= self._preempted_at + settings.preemption.interval:
            self._preempt(turn, starved)
        return turn.decision

    def _preempt(self, turn: "_Pass", starved: list[tuple[Account, bool]]) -> None:
        decision = turn.decision
        for pool, below_min in starved:
            job = turn.heads.get(pool.name)
            passes_owed = job is not None and self._owed not in (None, job.number) and not below_min
            # Two jobs that each need more than their share would otherwise evict each other for ever.
            greedy = job is not None and job.preemptions and pool.used + job.cpus > pool.share
            if not job or greedy or turn.over_max(job) or (passes_owed and self._owed_was_passed):
                continue
            victims = choose_victims(job, turn.room, turn.running, decision.accounts, turn.settings, turn.now)
            if victims is not None:
                decision.victims, decision.starved = victims, pool.name
                self._promised, self._preempted_at = job.number, turn.now
                self._owed_was_passed |= passes_owed
                return


class _Pass:
    def __init__(
        self,
        settings: Settings,
        nodes: Sequence[Node],
        waiting: Sequence[QueuedJob],
        running: Sequence[QueuedJob],
        now: float,
    ) -> None:
        self.settings, self.running, self.now = settings, running, now
        self.room = Capacity.of(nodes, running)
        self.decision = Decision()
        self.heads: dict[str, QueuedJob] = {}  # by pool, its first job that could not start
        self.reserver: QueuedJob | None = None
        self._start = math.inf  # by when the reserved job can begin
        self._spare = self.room  # what it will not need even then
        self._too_big: set[tuple[object, ...]] = set()
        self._capped: set[str] = set()  # groups and pools whose next job would pass their max
        self._users: dict[str, Counter[str]] | None = None  # running CPUs by pool and user
        whole = Capacity.of(nodes)
        self.decision.accounts = fair_share.accounts(
            settings, whole.total, list(self._eligible(waiting, whole)), running
        )

    def _eligible(self, waiting: Sequence[QueuedJob], whole: Capacity) -> Iterator[QueuedJob]:
        obstacles: dict[tuple[object, ...], str] = {}
        unfit: dict[tuple[object, ...], str] = {}
        for job in waiting:
            need = job.need
            if (obstacle := obstacles.get(key := (need.ranks, need.nodes, need.cpus, need.gpus, job.pool))) is None:
                if (shape := key[:-1]) not in unfit:
                    unfit[shape] = "" if whole.fits(need) else "too few nodes are up for it"
                obstacle = obstacles[key] = above_max(job, self.settings) or unfit[shape]
            if need.not_before and need.not_before > self.now:
                obstacle = "its start time has not come"
            if obstacle:
                self.decision.reasons[job.number] = obstacle
            else:
                yield job

    def run(self, promised: int | None, owed: int | None) -> None:
        accounts = self.decision.accounts
        lines = {name: self._in_order(pool) for name, pool in accounts.items() if pool.waiting}

        def standing(account: Account, favour: int, oldest: int) -> _Standing:
            if favour and account.used < account.min:
                return 1, account.used / account.min, oldest, account.name
            return favour, account.used / account.weight, oldest, account.name

        def enter(pool: Account) -> None:
            number = lines[pool.name][-1].number
            favour = 0 if number == promised else 2 if number == owed else 3
            heapq.heappush(pools.setdefault(pool.group, []), standing(pool, favour, number))

        def enter_group(name: str) -> None:
            if pools[name]:
                tier, _, oldest, _ = pools[name][0]
                heapq.heappush(groups, standing(accounts[name], 3 if tier == 1 else tier, oldest))

        pools: dict[str, list[_Standing]] = {}
        groups: list[_Standing] = []
        for name in lines:
            enter(accounts[name])
        for name in pools:
            enter_group(name)
        while groups and not self.decision.unfinished:
            group = heapq.heappop(groups)[-1]
            pool = accounts[heapq.heappop(pools[group])[-1]]
            if self._offer(pool, lines[pool.name]) and lines[pool.name]:
                enter(pool)
            enter_group(group)

    def _in_order(self, pool: Account) -> list[QueuedJob]:
        """The next job last."""
        mode, jobs = self.settings.pool(pool.name).mode, pool.waiting
        if mode == "deadline":
            jobs = sorted(jobs, key=lambda job: job.need.deadline or math.inf)
        jobs = sorted(jobs, key=lambda job: -job.need.priority)
        if mode == "fair":  # by what its user would then be running
            held, ahead = Counter(self._held_by_user(pool.name)), {}
            for job in jobs:
                ahead[job.number] = -job.need.priority, held[job.need.user]
                held[job.need.user] += job.cpus
            jobs.sort(key=lambda job: ahead[job.number])
        return jobs[::-1]

    def _held_by_user(self, pool: str) -> dict[str, int]:
        if self._users is None:
            self._users = defaultdict(Counter)
            for job in self.running:
                self._users[job.pool][job.need.user] += job.cpus
        return self._users[pool]

    def _offer(self, pool: Account, line: list[QueuedJob]) -> bool:
        """Try the pool's next jobs until one starts. False if the pool can start no more."""
        reasons = self.decision.reasons
        while line:
            job, behind_head = line.pop(), pool.name in self.heads
            if behind_head and not self.room.total:
                break
            if cap := self.over_max(job):
                if not behind_head:
                    self._capped.add(cap)
                    self._block(job, f"{cap} is at its max of {counted(int(self.decision.accounts[cap].max), 'CPU')}")
                    break
            elif self._try(job, behind_head):
                return True
            elif job.number not in reasons and not behind_head:
                self._block(job, self._reserve(job))
                if job is not self.reserver:
                    break
        return False

    def over_max(self, job: QueuedJob) -> str | None:
        """The pool or group that has no room for it. Jobs that pass a reserved one leave room for that too."""
        for name in (job.pool, job.pool.partition(".")[0]):
            account, reserver = self.decision.accounts[name], self.reserver
            kept = (
                reserver.cpus if reserver and reserver is not job and f"{reserver.pool}.".startswith(f"{name}.") else 0
            )
            if name in self._capped or account.used + kept + job.cpus > account.max:
                return name
        return None

    def _block(self, job: QueuedJob, reason: str) -> None:
        self.heads[job.pool] = job
        self.decision.reasons[job.number] = reason
        self.decision.pool_reasons[job.pool] = f"it is behind job {job.number} in {job.pool}"

    def _try(self, job: QueuedJob, behind_head: bool) -> bool:
        need = job.need
        room = self.room if self._end_of(job, self.now) <= self._start < math.inf else self._spare
        shape = (need.ranks, need.nodes, need.cpus, need.gpus, room is self.room)
        for hosts, awaited in self._circles(job) if need.prefer else _ANYWHERE:
            if shape not in self._too_big and (placed := room.place(need, hosts)):
                self._grant(job, placed, room)
                return True
            if awaited:
                self.decision.reasons[job.number] = awaited
                return False
        self._too_big.add(shape)
        return False

    def _circles(self, job: QueuedJob) -> list[tuple[list[str] | None, str]]:
        """Ever wider sets of nodes, each with the reason for going no further yet."""
        wanted, locality, nodes = job.need.prefer, self.settings.locality, self.room.nodes
        waited = self.now - max(job.since, job.need.not_before or 0)
        if waited < locality.node_wait:
            return [(wanted, "it waits for the nodes that it prefers")]
        racks = {nodes[name].rack for name in wanted if name in nodes}
        near = [name for name, node in nodes.items() if node.rack in racks]
        patient = waited < locality.node_wait + locality.rack_wait
        return [(wanted, ""), (near, "it waits for the racks of the nodes that it prefers" * patient), *_ANYWHERE]

    def _grant(self, job: QueuedJob, placed: list[Share], room: Capacity) -> None:
        self.room.take(placed)
        if self._spare is not self.room:
            if room is self._spare:
                room.take(placed)
            else:
                self._spare = self._spare.common(self.room)
        for name in (job.pool, job.pool.partition(".")[0]):
            self.decision.accounts[name].used += job.cpus
        self.decision.grants.append((job, placed))
        self.decision.unfinished = len(self.decision.grants) >= self.settings.grants_per_pass

    def _end_of(self, job: QueuedJob, started: float) -> float:
        limit = job.grant.time_limit if job.grant and job.holds else job.need.time_limit or self.settings.max_time
        return self.now if job.recall else started + limit + job.need.grace if limit else math.inf

    def _reserve(self, job: QueuedJob) -> str:
        """Returns why the job waits."""
        wants = counted(job.cpus, "CPU") + (
            f" and {counted(job.need.ranks * job.need.gpus, 'GPU')}" * bool(job.need.gpus)
        )
        wants += f" on {counted(job.need.nodes, 'node')}" if job.need.nodes else ""
        if self.reserver:
            return f"it needs {wants}, and job {self.reserver.number} comes first"
        self.reserver, later = job, self.room.copy()
        holders = [(self._end_of(other, other.started or 0), other.number, other.shares) for other in self.running]
        holders += [(self._end_of(other, self.now), other.number, placed) for other, placed in self.decision.grants]
        holders.sort(key=lambda holder: holder[:2])
        count = until_it_fits(later, job.need, (placed for _, _, placed in holders))
        self._start = holders[count - 1][0] if count else self.now
        later.take(later.place(job.need) or [])
        self._spare = later.common(self.room)
        return f"it is next, and needs {wants}"


def above_max(job: QueuedJob, settings: Settings) -> str:
    """Why it can never run in its pool, if so."""
    group = job.pool.partition(".")[0]
    for name, most in [(job.pool, settings.pool(job.pool).max), (group, settings.group(group).max)]:
        if most is not None and job.cpus > most:
            return f"it needs {counted(job.cpus, 'CPU')}, and {name} has a max of {most}"
    return ""
