"""The scheduler's side of `--accounts`: who a local peer is, what they may submit, and their credentials."""

import contextlib
import pwd
import resource
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict, replace

from mpj.core.errors import UserError, printable
from mpj.core.ranges import named
from mpj.net import credentials
from mpj.scheduler import protocol as p
from mpj.scheduler.allocation import Need
from mpj.scheduler.folder import Folder
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.server import members
from mpj.scheduler.server.callers import Caller
from mpj.scheduler.server.node_monitor import NodeMonitor
from mpj.scheduler.server.permits import Permits
from mpj.scheduler.server.queue import Queue

_LONGEST_GRACE = 300  # for which a job that is cancelled or preempted can keep its CPUs
_LARGEST = {int: 2**53, float: 1e10}  # past which a number could overflow in a pass, or as a date


class Accounts:
    def __init__(self, folder: Folder, queue: Queue, nodes: NodeMonitor) -> None:
        from mpj.net.authority import Authority

        for path in (folder.path, folder.code, folder.jobs):
            credentials.check_root(path)
            path.chmod(0o700)
        self.permits = Permits(queue)
        self._queue = queue
        self._nodes = nodes
        self._authority = Authority()
        self._connections: Counter[int] = Counter()  # by uid

    @contextlib.contextmanager
    def connection(self, uid: int) -> Iterator[Caller | None]:
        """The caller for whom the kernel has given this user id. None if they have half of our descriptors already."""
        self._connections[uid] += 1
        try:
            has_room = self._connections[uid] < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
            yield self._caller(uid) if has_room else None
        finally:
            self._connections[uid] -= 1

    def _caller(self, uid: int) -> Caller:
        try:
            name = pwd.getpwuid(uid).pw_name
        except KeyError:
            return Caller(str(uid), uid, False)
        return Caller(name, uid, uid == 0 or members.is_listed(name, self._queue.settings.administrators))

    def admit(self, need: Need, caller: Caller) -> Need:
        """The request as it is to be queued. Raises UserError if the caller may not make it."""
        if caller.account is None:
            raise UserError("the queue runs jobs as their users, so submit on the scheduler's machine, as yourself")
        if caller.uid == 0 and not self._queue.settings.allow_root:
            raise UserError("the queue refuses root's jobs; submit as yourself, or set allow_root in its settings")
        if not members.groups_of(caller.account):
            raise UserError(f"uid {caller.uid} has no account on the scheduler's machine")
        if need.grace > _LONGEST_GRACE:
            raise UserError(f"the queue allows a --grace of at most {_LONGEST_GRACE} s")
        for name, value in asdict(need).items():
            if type(value) in _LARGEST and abs(value) > _LARGEST[type(value)]:
                raise UserError(f"the job's {name.replace('_', ' ')} is out of range")
        return replace(
            need,
            user=caller.account,
            session=caller.session(need.session),
            name=printable(need.name[:200]),
            command=printable(need.command[:1000]),
        )

    def certify(self, job: QueuedJob, caller: Caller) -> p.Credential:
        if job.uid is None or job.uid != caller.uid:
            raise UserError(f"only {job.need.user} may reach the nodes for job {job.number}")
        seconds = self._queue.settings.credential_lifetime
        permit = self.permits.of(job, self._nodes.identities(), time.time())
        return p.Credential(*self._authority.issue(permit, seconds), seconds)


def check_mode(active: Iterable[QueuedJob], accounts: bool) -> None:
    """Refuse to run jobs under another account than they were submitted for."""
    if others := [job.number for job in active if (job.uid is not None) != accounts]:
        how = "without" if accounts else "with"
        raise UserError(
            f"the queue has jobs that were submitted {how} --accounts ({named('job', others)}); "
            f"run the scheduler {how} it until they have ended, or are cancelled"
        )
