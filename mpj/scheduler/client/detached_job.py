"""The coordinator of a detached job. The scheduler's warm server forks it, and it outlives both."""

import asyncio
import contextlib
import fcntl
import os
import signal
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from mpj.core.errors import BROKEN, TIME_LIMIT, UserError, printable, reason
from mpj.core.views import Report
from mpj.launcher.job.coordinator import Coordinator
from mpj.scheduler.allocation import Grant
from mpj.scheduler.allocators.lease_client import LeaseClient
from mpj.scheduler.client import granted_run
from mpj.scheduler.connection import Address
from mpj.scheduler.folder import Folder
from mpj.scheduler.stored_job import StoredJob


class Birth(msgspec.Struct, frozen=True):
    number: int
    token: str
    grant: Grant
    launch: str


def coordinate(path: str, description: int) -> None:
    """`path` is the scheduler's folder, and `description` a file that holds a Birth as JSON."""
    folder = Folder(path)
    with open(description, "rb") as file:
        file.seek(0)
        birth = msgspec.json.decode(file.read(), type=Birth)
    (own := folder.of_job(birth.number)).mkdir(exist_ok=True)
    fcntl.flock(os.open(own / "lock", os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    _redirect(own / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 1, 2)
    try:
        (own / f"started-{birth.grant.id}").touch(exist_ok=False)
    except FileExistsError:
        return
    tenancy = LeaseClient(Address(folder=folder), None, birth.token)
    try:
        report = _run(StoredJob.unpack(birth.launch), folder, birth, tenancy)
    except (UserError, OSError) as error:
        what = error.message if isinstance(error, UserError) else printable(f"{error.filename}: {reason(error)}")
        with contextlib.suppress(OSError):
            os.write(2, f"mpjrun: {what}\n".encode())
        report = Report(job_id=str(birth.number), command="", status=getattr(error, "status", BROKEN), cause=what)
    with contextlib.suppress(OSError):  # on a full disk, the scheduler may still hear of it
        (own / "report").write_bytes(msgspec.json.encode(report))
        (own / "report").replace(own / f"report-{birth.grant.id}")
    tenancy.release(birth.grant.id, report)


def _run(launch: StoredJob, folder: Folder, birth: Birth, tenancy: LeaseClient) -> Report:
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
            raise UserError("its deadline passed before it could start", TIME_LIMIT)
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
