"""The scheduler's side of detached jobs: store their code, start their coordinators, and find them after a restart.

A private warm server forks each coordinator (`client/detached_job.py`). Its files are listed in `folder.py`.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator

import msgspec

from mpj.core.errors import BROKEN, UserError, reason
from mpj.core.views import Report
from mpj.host import linux
from mpj.scheduler.allocation import Grant
from mpj.scheduler.folder import Folder, try_lock
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.server.queue import Queue
from mpj.scheduler.stored_job import StartOrder
from mpj.warm import client
from mpj.warm.private import PrivateServer

_START_SECONDS = 5  # after which a coordinator that has not appeared is asked for again
_DAY = 86400


class DetachedJobs:
    def __init__(self, folder: Folder, queue: Queue) -> None:
        self._folder = folder
        self._queue = queue
        self.server = PrivateServer(blocking=False)  # which forks the coordinators
        self._asked: dict[tuple[int, int], float] = {}  # when a coordinator was requested, by job and grant
        self._arriving: Counter[str] = Counter()  # digests that submissions in progress need

    def job_changed(self, job: QueuedJob) -> None:
        """Start a coordinator if the job has a new grant."""
        if not job.holds:
            self._asked.pop((job.number, job.grant.id if job.grant else 0), None)
        elif job.grant and (job.number, job.grant.id) not in self._asked:
            self.check(job)

    def check(self, job: QueuedJob) -> None:
        """For a running job with no connected coordinator: finish it if that has ended or died, or else start one."""
        assert job.grant
        own, grant = self._folder.of_job(job.number), job.grant.id
        try:
            if (lock := try_lock(own / "lock")) is None:
                return
        except OSError:  # it has no folder yet
            lock = None
        try:
            report = msgspec.json.decode((own / f"report-{grant}").read_bytes(), type=Report)
            refused_by = path.read_text() if (path := own / f"refused-{grant}").exists() else None
            self._queue.finish(job, grant, report.status, report.cause or "", report, refused_by)
        except (OSError, msgspec.DecodeError):
            # After a reboot, a missing `started` file does not prove that the job never ran.
            if (own / f"started-{grant}").exists() or job.boot != linux.machine_identity():
                self._queue.finish(job, grant, BROKEN, "its coordinator was killed")
            elif time.monotonic() > self._asked.get((job.number, grant), -_START_SECONDS) + _START_SECONDS:
                with contextlib.suppress(OSError):  # the next check tries again
                    self._start(job, job.grant)
                    self._asked[job.number, grant] = time.monotonic()
        finally:
            if lock is not None:
                os.close(lock)

    def _start(self, job: QueuedJob, grant: Grant) -> None:
        """Ask for a coordinator, without waiting. If none appears, a later `check` asks again."""
        if (stored_job := self._queue.store.launch(job.number)) is None:
            self._queue.finish(job, grant.id, BROKEN, "its command was lost with the queue's database; submit it again")
            return
        order = StartOrder(job.number, job.token, grant, stored_job, int(self._queue.settings.max_log_mb * 2**20))
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(linux.file_in_memory(msgspec.json.encode(order))[0])
            stack.callback(os.close, root := os.open("/", os.O_PATH))
            sock = stack.enter_context(self.server.connect())
            sock.settimeout(_START_SECONDS)
            sock.send(client.JOB)
            client.send_order(sock, "detached", [str(self._folder.path)], linux.umask(), [root, file.fileno()], [])

    @contextlib.contextmanager
    def expecting(self, payloads: dict[str, int]) -> Iterator[list[str]]:
        """Protect these payloads from `clean_up`, and yield the digests of those that are not stored yet."""
        if not all(re.fullmatch("[0-9a-f]{64}", digest) for digest in payloads):
            raise UserError("a payload's name is not a digest")
        self._arriving += Counter(list(payloads))
        try:
            yield [digest for digest in payloads if not (self._folder.code / digest).exists()]
        finally:
            self._arriving -= Counter(list(payloads))

    async def receive(self, reader: asyncio.StreamReader, sizes: dict[str, int]) -> None:
        """Store uploaded payloads. After a failure the rest is still read, so that the sender gets the error."""
        left = sum(sizes.values())
        try:
            for digest, size in sizes.items():
                with tempfile.NamedTemporaryFile(dir=self._folder.code, prefix=f"{digest}.") as file:
                    found = hashlib.sha256()
                    for offset in range(0, size, 1 << 20):
                        left -= len(data := await reader.readexactly(min(size - offset, 1 << 20)))
                        found.update(data)
                        file.write(data)
                    if found.hexdigest() != digest:
                        raise OSError("it changed while it was being read")
                    file.flush()
                    await asyncio.to_thread(os.fsync, file.fileno())
                    with contextlib.suppress(FileExistsError):
                        os.link(file.name, self._folder.code / digest)
        except OSError as error:
            while left and (data := await reader.read(min(left, 1 << 20))):
                left -= len(data)
            where = f"{self._folder.code} on {os.uname().nodename}"
            raise UserError(f"the scheduler cannot store the code in {where}: {reason(error)}", BROKEN) from None

    def clean_up(self) -> None:
        """Remove expired history and logs, and code that no job needs. What the database does not know of stays."""
        store, settings, now = self._queue.store, self._queue.settings, time.time()
        days = min(days for days in (settings.keep_days, settings.keep_logs_days) if days is not None)
        for name in set(map(str, store.ended_before(now - days * _DAY))).intersection(os.listdir(self._folder.jobs)):
            shutil.rmtree(self._folder.jobs / name, ignore_errors=True)
        needed = store.payloads() | self._arriving.keys()
        lost_at = mark.stat().st_mtime if (mark := self._folder.loss_mark).exists() else 0
        for path in self._folder.code.iterdir():
            if path.name.partition(".")[0] not in needed and path.lstat().st_mtime > lost_at:
                path.unlink(missing_ok=True)
        store.forget(now - settings.keep_days * _DAY)
