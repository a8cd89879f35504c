"""Reaching the queue's jobs, as `job_handles` reaches this machine's."""

import sys
import time
from typing import Any, Literal

from mpj.cli.job_handles import Gone
from mpj.core.errors import BROKEN, UserError
from mpj.core.views import JobView
from mpj.scheduler import protocol as p
from mpj.scheduler.connection import Address, Client, persist


class QueuedJob:
    def __init__(self, address: Address, number: int) -> None:
        self._address = address
        self._number = number

    def record(self, verb: Literal["glance", "show", "stacks"] = "show") -> p.QueuedJobView:
        with Client(self._address) as client:
            return client.ask(p.Show(self._number, verb), p.Jobs).jobs[0]

    def view(self, with_stacks: bool = False) -> JobView:
        job = self.record("stacks" if with_stacks else "show")
        if job.state not in ("running", "suspended"):
            raise Gone(f"job {job.id} is not running: it is {job.state}", BROKEN)
        return JobView(
            id=job.id,
            state=job.state,
            command=job.command,
            size=job.size,
            hosts=[share.host for share in job.nodes],
            seconds=time.time() - (job.started or 0),
            pid=None,
            ranks=job.ranks,
        )

    def steer(self, verb: Any) -> None:
        with Client(self._address) as client:
            client.ask(p.Steer(self._number, verb), p.Jobs)

    def wait(self) -> int:
        (job,) = persist(self._address, lambda client: client.ask(p.Wait([self._number]), p.Jobs)).jobs
        if job.status:
            raise UserError(f"job {job.id}: {job.reason}", job.status)
        return 0

    def print_log(self, follow: bool) -> None:
        offset = 0

        def copy(client: Client) -> None:
            nonlocal offset
            while data := client.ask(p.Read(self._number, offset, follow), p.Text).data:
                sys.stdout.buffer.write(data)
                sys.stdout.flush()
                offset += len(data)

        persist(self._address, copy)
