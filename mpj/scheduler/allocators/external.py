"""The allocation interface over other resource managers.

Each has a *holder*: a command that asks for the nodes, prints a line when it has them, and releases them when its input
ends. So they are released however mpjrun ends.
"""

import math
import os
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from mpj.core.errors import BROKEN, UserError
from mpj.core.spec import Share
from mpj.core.views import Report
from mpj.launcher.transport import allocations, subprocesses
from mpj.scheduler.allocation import Allocator, Ending, Grant, Need, Offer

_ONLY_OURS = {
    "pool": "--pool",
    "prefer": "--prefer",
    "priority": "--priority",
    "deadline": "--deadline",
    "hold": "--hold",
}
_RELEASE_SECONDS = 15


def request(manager: str, where: str, need: Need) -> Allocator:
    if flag := next((flag for name, flag in _ONLY_OURS.items() if getattr(need, name)), None):
        raise UserError(f"{flag} is for mpjrun's own scheduler, and means nothing to {manager}")
    if manager == "slurm":
        return _Holder("Slurm", _salloc(where, need), need, outlives_us=False)
    command = [
        *subprocesses.own_command("mpj.scheduler.allocators.drmaa_holder"),
        where,
        msgspec.json.encode(need).decode(),
    ]
    return _Holder("the DRMAA system", command, need, outlives_us=True)


def _salloc(partition: str, need: Need) -> list[str]:
    """It ends on TERM while it waits, and otherwise with its command."""
    options = {
        "ntasks": need.ranks,
        "cpus-per-task": need.cpus,
        "nodes": need.nodes,
        "ntasks-per-node": need.nodes and math.ceil(need.ranks / need.nodes),
        "gpus-per-task": need.gpus,
        "time": need.time_limit and math.ceil((need.time_limit + need.grace) / 60) + 1,
        "partition": partition,
        "job-name": need.name,
    }
    words = [f"--{name}={value}" for name, value in options.items() if value]
    return ["salloc", *words, "--no-bell", "--kill-command", *subprocesses.own_command(__name__)]


class _Holder(Allocator):
    def __init__(self, name: str, command: list[str], need: Need, outlives_us: bool) -> None:
        super().__init__()
        self._name = name
        self._need = need
        self._unread = b""
        (hold, self._holding), (self._news, tell) = os.pipe(), os.pipe()
        env = {
            name: value for name, value in os.environ.items() if name == "SLURM_CONF" or not name.startswith("SLURM_")
        }
        try:
            self._child = subprocesses.Child(command, hold, tell, env=env, outlives_us=outlives_us)
        finally:
            os.close(hold)
            os.close(tell)
        os.set_blocking(self._news, False)
        self._asked = time.monotonic()
        self.ledger.enter(Offer(number=1, lease=4))

    def fileno(self) -> int:
        return self._news

    def poll(self) -> None:
        latest = self.ledger.latest
        if self._news < 0:
            return
        try:
            self._unread += (data := os.read(self._news, 1 << 20))
        except BlockingIOError:
            if not latest.granted and time.monotonic() > self._asked + 1:
                self._enter(reason=f"{self._name} has yet to grant its nodes")
            return
        if not data:
            os.close(self._news)
            self._news = -1
            what = "has ended the allocation" if latest.granted else "did not grant the nodes"
            self._enter(completed=[Ending(1, BROKEN, f"{self._name} {what}: {self._child.last_words()}".rstrip(": "))])
        elif self._unread.endswith(b"\n") and not latest.granted:
            self._enter(
                granted=[self._fitted(msgspec.json.decode(self._unread.splitlines()[-1], type=Grant))], lease=60
            )

    def release(self, grant: int, report: Report) -> None:
        os.close(self._holding)
        self._child.end(time.monotonic() + _RELEASE_SECONDS)

    def _enter(self, **news: Any) -> None:
        self.ledger.enter(replace(self.ledger.latest, number=self.ledger.latest.number + 1, **news))

    def _fitted(self, grant: Grant) -> Grant:
        """Where a slot is a CPU, a rank may need several."""
        shares = [replace(share, ranks=min(share.ranks, share.cpus // self._need.cpus)) for share in grant.shares]
        if sum(share.ranks for share in shares) < self._need.ranks:
            raise UserError(f"{self._name} has granted too few CPUs on each node for these ranks", BROKEN)
        return replace(grant, shares=[share for share in shares if share.ranks])


def grant_here() -> bytes:
    """What a holder prints, from inside the allocation. Only Slurm lets a job's tasks be started from outside it."""
    found = allocations.find({name: value for name, value in os.environ.items() if name != "MPJ_RANK"})
    shares = found.shares if found else [Share(os.uname().nodename, 1, 1)]
    slurm = {
        name: value for name, value in os.environ.items() if name.startswith("SLURM_JOB") and name != "SLURM_JOB_NAME"
    }
    return msgspec.json.encode(Grant(id=1, shares=shares, launcher="slurm" if slurm else "auto", environ=slurm)) + b"\n"


if __name__ == "__main__":
    os.write(1, grant_here())
    os.read(0, 1)
