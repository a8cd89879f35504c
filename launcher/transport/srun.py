"""Start shepherds on a Slurm allocation's nodes with a single srun, and accept their connections.

They authenticate with a TLS key that is made for this job and sent on srun's standard input.
"""

import asyncio
import contextlib
import os
import subprocess
import time

from mpj.core import messages as m
from mpj.core.errors import BROKEN, UserError
from mpj.launcher.request import Request
from mpj.launcher.transport import connect, subprocesses
from mpj.launcher.transport.nodes import NodeConnection, Nodes
from mpj.net import key, tls
from mpj.net.stream import Stream

_OPTIONS = (
    *("--whole", "--overlap", "--mpi=none", "--cpu-bind=none", "--kill-on-bad-exit=0", "--wait=0"),
    *("--input=all", "--export=ALL", "--chdir=/", "--job-name=mpjrun"),
)
# srun would take these, which describe the user's tasks, for options of its own.
_TASK_VARIABLES = (
    *("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NNODES", "SLURM_CPUS_PER_", "SLURM_TRES_PER_TASK", "SLURM_GPUS_PER_TASK"),
    *("SRUN_", "SLURM_CPU_BIND", "SLURM_DISTRIBUTION", "SLURM_EXACT", "SLURM_EXCLUSIVE", "SLURM_LABELIO", "SLURM_STD"),
)


class Srun(connect.Connector):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._steps: list[subprocesses.Child] = []

    async def connect(self) -> tuple[Nodes, list[NodeConnection]]:
        if not os.environ.get("SLURM_JOB_ID"):
            raise UserError(
                "--launcher slurm works inside sbatch or salloc; from outside, use --queue --scheduler slurm:"
            )
        return await super().connect()

    async def close(self, grace: float) -> None:
        await super().close(grace)
        for srun in self._steps:
            srun.end(time.monotonic() + grace * 2)

    async def _find_owners(self, hosts: list[str]) -> None:
        """Run one srun for these hosts. MPI_Comm_spawn onto a further host runs another."""
        secret, missing = key.generate(), {host.lower(): host for host in hosts}
        listener = tls.Listener("::", 0, key.ephemeral_context(secret, server=True))

        async def on_peer(stream: Stream) -> None:
            conn = self._keep(NodeConnection(stream, remote=True))
            with contextlib.suppress(UserError):
                claim = await connect.ask(conn, "a node", m.Survey({}), self._route.lease)
                if host := missing.pop(claim.identity.lower(), None):
                    self._owners[host] = connect.Owner(conn._replace(address=claim.address), host, {host})

        serving = asyncio.create_task(listener.serve(on_peer, lambda _: None))
        try:
            srun = self._start(hosts, {"key": secret.decode(), "host": os.uname().nodename, "port": listener.port})
            deadline = time.monotonic() + self._route.lease
            while missing:
                if srun.wait(0) is not None:
                    raise UserError(f"srun could not start the job: {srun.last_error_line()}", BROKEN)
                if time.monotonic() > deadline:
                    late = f"{', '.join(missing.values())} did not call back within {self._route.lease:g} s (--lease)"
                    raise UserError(": ".join(filter(None, [late, srun.last_error_line()])), BROKEN)
                await asyncio.sleep(0.005)
        finally:
            serving.cancel()

    def _start(self, hosts: list[str], settings: dict[str, object]) -> subprocesses.Child:
        size = [f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", "--ntasks-per-node=1"]
        shepherd = [*subprocesses.own_command(connect.SHEPHERD), "call-back"]
        command = [self._route.ssh or "srun", *size, f"--nodelist={','.join(hosts)}", *_OPTIONS, *shepherd]
        env = {name: value for name, value in os.environ.items() if not name.startswith(_TASK_VARIABLES)}
        # Sent TERM, srun would kill shepherd and keeper together. They end by themselves when we do.
        self._steps.append(subprocesses.Child(command, settings, subprocess.DEVNULL, env=env, outlives_us=True))
        return self._steps[-1]
