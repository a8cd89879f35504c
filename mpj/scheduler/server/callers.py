"""Who is at the other end of a connection to the scheduler, and what they may do.

Without `--accounts` every holder of the cluster key is an administrator, and is called whatever they say.
"""

from typing import NamedTuple

from msgspec.structs import replace

from mpj.core.errors import UserError, printable
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.protocol import QueuedJobView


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
        undoes = (action, job.state) in (("release", "held"), ("resume", "suspended"))
        if undoes and not self.is_administrator and job.controlled_by not in ("", self.account):
            raise UserError(
                f"cannot {action} job {job.number}: only an administrator may undo what {job.controlled_by} did"
            )
        return job

    def visible(self, job: QueuedJobView) -> QueuedJobView:
        """Of another user's job, one sees its name, size, state and times, and nothing that it runs or has written."""
        if self.is_administrator or job.user == self.account:
            return job
        reason = {"failed": f"it ended with status {job.status}", "done": "", "cancelled": ""}.get(
            job.state, job.reason
        )
        return replace(job, command="", reason=reason, ranks=[], report=None)

    def session(self, name: str) -> str:
        """Each user's DRMAA sessions have names of their own."""
        return f"{self.uid}/{name}" if name and self.uid is not None else name

    def check_administrator(self, action: str) -> None:
        """`action` is such as "drain a node"."""
        if not self.is_administrator:
            raise UserError(f"only an administrator may {action}; they are listed in the scheduler's settings")
