"""The scheduler's process: its sockets and timers, and when a pass is made."""

import asyncio
import contextlib
import logging
import resource
import signal
import time
from collections.abc import Iterator

from mpj.core.errors import BROKEN, UserError
from mpj.core.version import VERSION
from mpj.net import addresses, local
from mpj.net.stream import Stream
from mpj.net.tls import Listener
from mpj.scheduler.folder import Folder, try_lock
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.protocol import FINAL
from mpj.scheduler.server.detached_jobs import DetachedJobs
from mpj.scheduler.server.handlers import Handlers
from mpj.scheduler.server.leases import Leases
from mpj.scheduler.server.node_monitor import NodeMonitor
from mpj.scheduler.server.queue import Queue
from mpj.scheduler.server.reload import Config
from mpj.scheduler.server.store import Store

log = logging.getLogger("mpjdaemon")
_TICK = 0.5
_TIDY_SECONDS = 60
_REST = 4  # times the length of the last pass, so that a long queue cannot take all of a core


class Scheduler:
    def __init__(self, folder: Folder, config: Config) -> None:
        """Make it on the event loop, once the config has been loaded."""
        for path in (folder.path, folder.code, folder.jobs):
            path.mkdir(0o700, parents=True, exist_ok=True)
        if try_lock(folder.path / "lock") is None:
            raise UserError(f"another scheduler is using {folder.path}; give this one its own XDG_STATE_HOME", BROKEN)
        self._folder = folder
        self._config = config
        self._loop = asyncio.get_running_loop()
        self._queue = Queue(Store(folder.path / "queue.db"), config.settings, self._on_change)
        self._runners = DetachedJobs(folder, self._queue)
        self._tenants = Leases(self._queue, self._runners)
        self._probes = NodeMonitor(self._queue, self._ask_for_pass)
        self._pass: asyncio.TimerHandle | None = None
        self._rested = 0.0
        self._tidied = -float("inf")
        self.desk = Handlers(self._queue, config, folder, self._runners, self._tenants)
        self.stopping = asyncio.Event()

    async def run(self, listener: Listener | None) -> None:
        """Until TERM or INT. Running jobs go on, and are found again by the next scheduler."""
        for signum in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(signum, self.stopping.set)
        self._runners.server.start()  # jobs get the original limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self._probes.configure()
        await self._probes.settle(2)
        server = await asyncio.start_unix_server(self._welcome_local, sock=local.listen(self._folder.socket_name))
        work = [self._keep_time(), self._follow_config(), self.stopping.wait()]
        if listener:
            work.append(listener.serve(self._welcome, lambda who: log.debug("turned away %s", who)))
            log.info("scheduler %s is listening on %s", VERSION, addresses.shown(listener.host, listener.port))
        ended, _ = await asyncio.wait(map(asyncio.ensure_future, work), return_when=asyncio.FIRST_COMPLETED)
        server.close()
        ended.pop().result()
        self._queue.flush()
        log.info("stopped")

    async def _welcome(self, stream: Stream) -> None:
        await self.desk.serve(stream.reader, stream.writer)

    async def _welcome_local(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if local.is_ours(writer.get_extra_info("socket")):
            await self.desk.serve(reader, writer)
        writer.close()

    def _on_change(self, job: QueuedJob) -> None:
        if job.holds or job.state in FINAL or job.preemptions:
            self._tenants.update(job)
        if job.detached:
            self._runners.follow(job)
        if job.state in FINAL:
            self.desk.job_ended(job)
        if not job.holds:
            self._ask_for_pass()

    def _ask_for_pass(self) -> None:
        self._pass = self._pass or self._loop.call_at(self._rested, self._make_pass)

    def _make_pass(self) -> None:
        began, self._pass = time.process_time(), None
        self._queue.decide()
        self._tenants.update_waiting()
        self._rested = self._loop.time() + _REST * (time.process_time() - began)
        if self._queue.decision.unfinished and not self._queue.trouble:
            self._ask_for_pass()

    async def _keep_time(self) -> None:
        while True:
            with _logged():
                self._tenants.check()
                self._queue.flush()
                if len(self._queue.jobs) > len(self._queue.holders):
                    self._ask_for_pass()
                if self._loop.time() > self._tidied + _TIDY_SECONDS:
                    self._tidied = self._loop.time()
                    self._runners.tidy()
            due = self._loop.time() + _TICK
            await asyncio.sleep(_TICK)
            self._tenants.excuse(self._loop.time() - due)

    async def _follow_config(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            if await self._config.refresh():
                with _logged():
                    self._queue.configure(self._config.settings)
                    self._probes.configure()
                self._tidied = -float("inf")
                self._ask_for_pass()


@contextlib.contextmanager
def _logged() -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        log.error("%s", error)
