"""The queue's jobs and nodes, as the policy reads them and the store keeps them."""

from msgspec import Struct

from mpj.core.spec import Share
from mpj.scheduler.allocation import Ending, Grant, Need
from mpj.scheduler.protocol import State


class QueuedJob(Struct, kw_only=True):
    number: int = 0
    token: str = ""
    need: Need
    pool: str
    detached: bool = False
    state: State = "waiting"
    since: float
    submitted: float
    started: float | None = None
    grant: Grant | None = None  # the latest, which it holds while it runs or is suspended
    boot: str = ""  # of the scheduler's machine, at that grant
    recall: Ending | None = None
    outcome: Ending | None = None  # of the latest grant or, in the end, of the job
    preemptions: int = 0

    @property
    def cpus(self) -> int:
        return self.need.ranks * self.need.cpus

    @property
    def holds(self) -> bool:
        return self.state in ("running", "suspended")

    @property
    def shares(self) -> list[Share]:
        return self.grant.shares if self.grant else []


class Node(Struct, kw_only=True):
    name: str
    cpus: int = 0  # 0 until the config or its daemon has said
    gpus: int = 0
    rack: str = ""
    state: str = "unknown"  # or up, draining, down
    reason: str = ""
