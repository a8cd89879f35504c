"""Start shepherds on a Slurm allocation's nodes with a single srun, and accept their connections.

They authenticate with a TLS key that is made for this job and sent on srun's standard input.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
import time

from mpj.core import messages as m
from mpj.core.errors import BROKEN, UserError
from mpj.daemon.plan import slurm
from mpj.daemon.plan.environment import IN_OUR_STEP
from mpj.launcher.request import Request
from mpj.launcher.transport import connect, subprocesses
from mpj.launcher.transport.nodes import NodeConnection, Nodes
from mpj.net import key, tls
from mpj.net.stream import Stream

_OPTIONS = (
    *("--whole", "--overlap", "--mpi=none", "--cpu-bind=none", "--kill-on-bad-exit=0", "--wait=0"),
    *("--input=all", "--export=ALL", "--chdir=/", "--job-name=mpjrun"),
)
# Our step must have all of the job's GPUs on each node. Since Slurm 23.11, --external-launcher gives it everything.
# That is asked for by its variable, which earlier releases ignore. They give a step that counts GPUs by the socket
# all that the job has, whatever the count, and no other option allows for nodes that have different numbers.
_VARIABLES = {"SLURM_EXTERNAL_LAUNCHER": "1", IN_OUR_STEP: "1"}
_ALL_GPUS = "--gpus-per-socket=1"
_START_SECONDS = 20  # however short the lease: a node that runs a prolog or starts Python cannot be heard yet


class Srun(connect.Connector):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._steps: list[subprocesses.Child] = []

    async def connect(self) -> tuple[Nodes, list[NodeConnection]]:
        if not os.environ.get("SLURM_JOB_ID"):
            raise UserError(
                "--launcher slurm works inside sbatch or salloc; from outside, use --queue --scheduler slurm:"
            )
        spec = self._request.spec
        if slurm.gpu_binding(spec.environ)[0] == "closest" and not (spec.gpus_per_rank or self._request.display.quiet):
            notice = (
                "cannot follow Slurm's --gpu-bind=closest, so ranks see all of their node's GPUs; see -gpus-per-proc"
            )
            print(f"mpjrun: {notice}", file=sys.stderr, flush=True)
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
            deadline = time.monotonic() + (seconds := max(self._route.lease, _START_SECONDS))
            while missing:
                if srun.wait(0) is not None:
                    raise UserError(f"srun could not start the job: {srun.last_error_line()}", BROKEN)
                if time.monotonic() > deadline:
                    late = f"{', '.join(missing.values())} did not call back within {seconds:g} s (--lease)"
                    raise UserError("; srun last said: ".join(filter(None, [late, srun.last_error_line()])), BROKEN)
                await asyncio.sleep(0.005)
        finally:
            serving.cancel()

    def _start(self, hosts: list[str], settings: dict[str, object]) -> subprocesses.Child:
        size = [f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", "--ntasks-per-node=1"]
        environ = self._request.spec.environ
        if slurm.step_would_lack_gpus(environ):
            size.append(_ALL_GPUS)
        shepherd = [*subprocesses.own_command(connect.SHEPHERD), "call-back"]
        command = [self._route.ssh or "srun", *size, f"--nodelist={','.join(hosts)}", *_OPTIONS, *shepherd]
        env = {name: value for name, value in environ.items() if not slurm.is_option(name)} | _VARIABLES
        # Sent TERM, srun would kill shepherd and keeper together. They end by themselves when we do.
        self._steps.append(subprocesses.Child(command, settings, subprocess.DEVNULL, env=env, outlives_us=True))
        return self._steps[-1]
