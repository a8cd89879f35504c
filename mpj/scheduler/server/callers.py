"""Who is at the other end of a connection to the scheduler, and what they may do.

Without `--accounts` every holder of the cluster key is an administrator, and is called whatever they say.
"""

from typing import NamedTuple

from mpj.core.errors import UserError, printable
from mpj.scheduler.policy.model import QueuedJob


class Caller(NamedTuple):
    account: str | None = None  # the user's name, if the kernel has vouched for it
    uid: int | None = None
    is_administrator: bool = True

    def name(self, claimed: str) -> str:
        """The name to record. `claimed` is the one in the message."""
        return self.account or printable(claimed)[:64]

    def may_act_on(self, job: QueuedJob) -> bool:
        return self.is_administrator or job.uid == self.uid

    def check_job(self, job: QueuedJob, action: str) -> QueuedJob:
        """Returns the job, if the caller may control it and read what it has written. `action` is such as "cancel"."""
        if not self.may_act_on(job):
            raise UserError(f"cannot {action} job {job.number}: only {job.need.user} or an administrator may")
        return job

    def check_administrator(self, action: str) -> None:
        """`action` is such as "drain a node"."""
        if not self.is_administrator:
            raise UserError(f"only an administrator may {action}; they are listed in the scheduler's settings")
