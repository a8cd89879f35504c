"""A shepherd's part in a batch job: the script's copy, the step server's socket, and the file that steps read.

Each node says where its server listens in its Ready message, and hears of the others in Go. The socket is made here,
before the server starts, so the script never has to wait for one.
"""

import os

import msgspec

from mpj.core.batch import StepAccess
from mpj.core.spec import Batch
from mpj.daemon.plan import batch
from mpj.daemon.plan.network import own_address
from mpj.daemon.plan.plan import Plan
from mpj.net import tcp

_SERVER = "_MPJ_SERVER_"


class BatchNode:
    def __init__(self, plan: Plan, job: Batch) -> None:
        """The plan's scratch folder must exist."""
        self._plan, self._job = plan, job
        address = (own_address(plan.start) if len(job.slots) > 1 else None) or ""
        self.listener = tcp.listen(address or "::", 0) if plan.start.node else None
        self.ready = {
            f"{_SERVER}{plan.start.node}": f"{address} {self.listener.getsockname()[1] if self.listener else 0}"
        }
        if job.script is not None and not plan.start.node:
            os.mkdir(os.path.dirname(path := batch.copy_path(plan.spec.sections[0], plan.scratch)))
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
                file.write(os.fsencode(job.script))

    def go(self, env: dict[str, str]) -> dict[str, str]:
        """Write the steps' file. `env` is the process's variables, with Go's; returns those that it is to get."""
        plan, job = self._plan, self._job
        servers = [env[f"{_SERVER}{node}"].split(" ") for node in plan.node_of_rank]
        access = StepAccess(
            job=plan.start.label,
            shares=job.slots,
            grace=plan.spec.grace,
            key=job.key,
            servers=[(address, int(port)) for address, port in servers],
        )
        with open(batch.access_path(plan.scratch), "wb") as file:
            file.write(msgspec.json.encode(access))
        return {name: value for name, value in env.items() if not name.startswith(_SERVER)}
