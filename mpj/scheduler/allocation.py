"""The interface between a job and whatever gives it nodes: one request, and numbered replies.

A reply repeats all that still holds, so a lost one is made good by the next, and a `Ledger` passes each grant on once.
"""

from abc import ABC, abstractmethod

from msgspec import Struct

from mpj.core.spec import Share
from mpj.core.views import Reply, Report


class Need(Struct, frozen=True, kw_only=True):
    ranks: int
    nodes: int | None = None
    cpus: int = 1  # for each rank
    gpus: int = 0  # for each rank
    time_limit: float | None = None
    grace: float = 3
    pool: str | None = None
    prefer: list[str] = []
    priority: int = 0
    deadline: float | None = None  # these two are times since the epoch
    not_before: float | None = None
    hold: bool = False
    name: str = ""
    user: str = ""
    command: str = ""
    session: str = ""  # of DRMAA


class Grant(Struct, frozen=True, kw_only=True):
    id: int  # counts a job's grants from 1
    shares: list[Share]
    launcher: str
    port: int | None = None
    time_limit: float | None = None
    environ: dict[str, str] = {}  # that the launcher needs


class Ending(Struct, frozen=True):
    grant: int
    status: int
    reason: str
    requeue: bool = False


class Offer(Struct, frozen=True, kw_only=True, tag=True):
    number: int
    job: int | None = None
    free_cpus: int | None = None
    free_gpus: int | None = None
    granted: list[Grant] = []
    recalled: list[Ending] = []  # the job is to end, and then release these
    completed: list[Ending] = []
    reason: str = ""  # for waiting
    suspended: bool = False
    lease: float = 60


class Ledger:
    def __init__(self) -> None:
        self.latest = Offer(number=0)
        self._taken = 0

    def enter(self, offer: Offer) -> None:
        if offer.number > self.latest.number:
            self.latest = offer

    def take_grant(self) -> Grant | None:
        for grant in self.latest.granted:
            if grant.id > self._taken:
                self._taken = grant.id
                return grant
        return None

    def ending(self, grant: int) -> Ending | None:
        return next((end for end in self.latest.recalled + self.latest.completed if end.grant >= grant), None)

    def last_word(self) -> Ending | None:
        """Set once no grant can follow."""
        return next((end for end in self.latest.completed if not end.requeue), None)


class Allocator(ABC):
    """Made with a Need, which it requests at once. What it holds is released when its process ends, however."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.orders: list[tuple[int, str]] = []  # tickets and verbs from `mpjctl`, each due an answer

    @abstractmethod
    def fileno(self) -> int:
        """Readable when there may be a reply. -1 while the manager is out of reach."""

    @abstractmethod
    def poll(self) -> None:
        """Enter the replies that have come, and renew the lease. It blocks only while `fileno` is -1."""

    @abstractmethod
    def release(self, grant: int, report: Report) -> None: ...

    def answer(self, ticket: int, reply: Reply) -> None:  # noqa: B027
        pass

    def pause(self) -> None:  # noqa: B027
        """The launcher is about to stop for Ctrl-Z, and will not renew its lease."""
