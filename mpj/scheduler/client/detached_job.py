"""Detached jobs' coordinators, and the forking server that starts them.

The server reads a line for each from the scheduler, and ends with it. A coordinator outlives both.
"""

import asyncio
import contextlib
import fcntl
import functools
import os
import signal
import socket
import sys
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

import mpj.daemon.shepherd.keeper_startup
import mpj.daemon.shepherd.shepherd
import mpj.launcher.job.control
import mpj.launcher.transport.connect  # noqa: F401  (imported once here, not in each job)
from mpj.core.errors import BROKEN, TIME_LIMIT, Refusal, printable, reason
from mpj.core.limits import MAX_FRAME
from mpj.core.views import Report
from mpj.daemon.shepherd import keeper_connection
from mpj.daemon.shepherd_start import blank
from mpj.launcher.job.coordinator import Coordinator
from mpj.net import key, records
from mpj.scheduler.allocation import Grant
from mpj.scheduler.allocators.lease_client import Tenancy
from mpj.scheduler.client import granted_run
from mpj.scheduler.connection import Address
from mpj.scheduler.folder import Folder
from mpj.scheduler.stored_job import Launch
from mpj.warm.forking import ForkingServer


class Birth(msgspec.Struct, frozen=True):
    number: int
    token: str
    grant: Grant
    launch: str


async def _serve(folder: Folder) -> None:
    forks = ForkingServer(keeper_connection.spawn)
    births, _writer = await asyncio.open_connection(sock=socket.socket(fileno=os.dup(0)), limit=2 * MAX_FRAME)
    blank(0)
    while birth := await records.receive(births, Birth):
        with contextlib.suppress(Refusal):
            key.context(server=False)  # which is then loaded already in each coordinator
        with contextlib.suppress(OSError):  # the scheduler sees that the job has not started, and asks again
            forks.fork(functools.partial(_coordinate, folder, birth))


def _coordinate(folder: Folder, birth: Birth) -> None:
    (own := folder.of_job(birth.number)).mkdir(exist_ok=True)
    fcntl.flock(os.open(own / "lock", os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    _redirect(own / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 1, 2)
    try:
        (own / f"started-{birth.grant.id}").touch(exist_ok=False)
    except FileExistsError:
        return
    tenancy = Tenancy(Address(folder=folder), None, birth.token)
    try:
        report = _run(Launch.unpack(birth.launch), folder, birth, tenancy)
    except (Refusal, OSError) as error:
        what = error.message if isinstance(error, Refusal) else printable(f"{error.filename}: {reason(error)}")
        with contextlib.suppress(OSError):
            os.write(2, f"mpjrun: {what}\n".encode())
        report = Report(job_id=str(birth.number), command="", status=getattr(error, "status", BROKEN), cause=what)
    with contextlib.suppress(OSError):  # on a full disk, the scheduler may still hear of it
        (own / "report").write_bytes(msgspec.json.encode(report))
        (own / "report").replace(own / f"report-{birth.grant.id}")
    tenancy.release(birth.grant.id, report)


def _run(launch: Launch, folder: Folder, birth: Birth, tenancy: Tenancy) -> Report:
    async def warn(coordinator: Coordinator) -> None:
        if launch.warn_after is not None:
            await asyncio.sleep(launch.warn_after)
            coordinator.forward(signal.SIGUSR1)

    os.umask(launch.spec.umask)
    with contextlib.suppress(OSError):  # with shipped code, only the nodes need a folder
        os.chdir(launch.spec.cwd)
    for fd, path in sorted(launch.streams.items()):
        if fd and os.path.isdir(path):
            kind = "o" if path == launch.streams.get(1) and (fd == 1 or launch.joined) else "e"
            path = os.path.join(path, f"{launch.file_name}.{kind}{birth.number}")
        _redirect(Path(path), os.O_WRONLY | os.O_CREAT | os.O_APPEND if fd else os.O_RDONLY, fd)
    grant = birth.grant
    if launch.end_by is not None:
        if (left := launch.end_by - time.time()) <= 0:
            raise Refusal("its deadline passed before it could start", TIME_LIMIT)
        grant = replace(grant, time_limit=round(min(left, grant.time_limit or left), 3))
    request = replace(launch.request(folder.code), number=birth.number)
    if 0 not in launch.streams:
        request = replace(request, spec=replace(request.spec, stdin_rank=None))
    return granted_run.run_once(request, grant, tenancy, [warn]).report()


def _redirect(path: Path, flags: int, *fds: int) -> None:
    opened = os.open(path, flags, 0o666)
    for fd in fds:
        os.dup2(opened, fd)
    os.close(opened)


if __name__ == "__main__":
    asyncio.new_event_loop().run_until_complete(_serve(Folder(sys.argv[1])))
    os._exit(0)
