"""The shepherd: runs one job on one node, between the coordinator's stream and the keeper and ranks.

It fetches the code, starts the keeper and sends Ready. At Go it starts the ranks, and then reports their output and
exits. However the job ends, it kills what is left, removes the job's files and sends Done.
"""

import asyncio
import contextlib
import errno
import os
import signal
import socket
from collections import deque
from collections.abc import Callable, Coroutine
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from mpj.core import disk, units
from mpj.core import messages as m
from mpj.core.errors import BROKEN, UserError, reason
from mpj.core.ranges import counted
from mpj.core.spec import Payload
from mpj.daemon.plan import binding, devices, line_buffering
from mpj.daemon.plan.plan import Plan
from mpj.daemon.pmi import pmi_server
from mpj.daemon.pmi.wireup import Wireup
from mpj.daemon.shepherd import keeper_connection
from mpj.daemon.shepherd.keeper_startup import KeeperStartup
from mpj.daemon.shepherd.rank_connection import DESCRIPTORS, RankConnection, StdinWriter
from mpj.daemon.shepherd.threads_connection import ThreadsConnection
from mpj.host import cleanup, linux
from mpj.net.pipes import raise_descriptor_limit
from mpj.net.stream import Stream

if TYPE_CHECKING:
    from mpj.daemon.shepherd.batch_node import BatchNode
    from mpj.daemon.shepherd.call_relay import CallRelay
    from mpj.daemon.shepherd.memory_limit import MemoryLimit
    from mpj.daemon.shepherd.pseudo_terminal import PseudoTerminal
    from mpj.daemon.shepherd.sampling import Sampler

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
_WITHOUT_PMI = dict.fromkeys(["PMI_FD", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"])
_CHUNK = 1 << 20
_CHUNKS_AHEAD = 4
_VIEWS_AT_ONCE = 256
_STARTS_AHEAD = 16  # how many ranks the keeper may have yet to start
_SPARE_DESCRIPTORS = 32  # for the shepherd itself, and for the far ends of the rank that is being started


class Shepherd:
    def __init__(self, plan: Plan, stream: Stream, keeper: KeeperStartup, pipes: socket.socket | None = None) -> None:
        self._pipes = pipes
        self._plan = plan
        self._stream = stream
        self._keeper = keeper
        self._loop = asyncio.get_running_loop()
        self._over: asyncio.Future[m.Message | None] = self._loop.create_future()  # with a final message, if any
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue()
        self._packages: asyncio.Future[m.Packages] = self._loop.create_future()
        self._ranks: dict[int, RankConnection] = {}
        self._wireup = Wireup(plan, self._ranks, self._relay, self._fail)
        self._prepared = {0: plan}  # the worlds that wait for their Go
        self._kvs_names = [plan.kvs_name]
        self._unstarted: deque[tuple[Plan, int, dict[str, str]]] = deque()  # a local rank, and more variables
        self._starting = 0
        self._suspended = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._last_look: asyncio.Task[float] | None = None
        self._stdin: StdinWriter | None = None
        self._calls: CallRelay | None = None
        self._terminal: PseudoTerminal | None = None
        self._users_terminal = m.Terminal(0, 0)
        self._memory_limit: MemoryLimit | None = None
        self._watching: asyncio.Task[None] | None = None
        if plan.confinement and plan.confinement.memory:
            from mpj.daemon.shepherd import memory_limit

            self._memory_limit = memory_limit.MemoryLimit(
                plan, self._ranks, stream.send, lambda: self._signal(signal.SIGKILL)
            )
        self._batch: BatchNode | None = None
        self._oom_kills = linux.oom_kills()
        self._named_full: set[str] = set()
        self._dying_first: list[int] | None = None  # the ranks that were dying when the first reported a failure

    async def run(self) -> None:
        causes = {signum: f"the shepherd was sent {signum.name}" for signum in (signal.SIGTERM, signal.SIGHUP)}
        for signum, cause in (causes | {signal.SIGUSR1: "the daemon was told to end its jobs"}).items():
            self._loop.add_signal_handler(signum, self._end, m.Refused(cause, BROKEN))
        self._loop.set_exception_handler(lambda _, context: self._fail(context.get("exception")))
        if self._plan.start.lease:
            self._stream.keep_lease(self._plan.start.lease)
        listening, preparing = asyncio.create_task(self._listen()), asyncio.create_task(self._prepare())
        for task in (listening, preparing):
            task.add_done_callback(self._task_done)
        final_message = await self._over
        preparing.cancel()
        if self._watching:
            self._watching.cancel()
        if final_message:
            self._stream.send(final_message)
        self._keeper.shut_down()
        cleanup.end_job(cleanup.reap, self._plan.scratch, self._kvs_names)
        for conn in dict.fromkeys(self._ranks.values()):
            conn.stop_serving()
            conn.drain_output()
        await asyncio.wait([preparing])
        copy = self._plan.copy
        if copy and (notice := await asyncio.to_thread(copy.remove, self._plan.start, bool(self._plan.spec.fetch))):
            self._stream.send(m.Notice(notice))
        self._stream.send(m.Done(bool(copy and copy.keeps_files)))
        for signum in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1) if self._plan.spec.fetch else ():
            self._loop.add_signal_handler(signum, listening.cancel)  # the files stay for a later fetch
        await asyncio.wait([listening])

    def _end(self, final_message: m.Message | None = None) -> None:
        if not self._over.done():
            self._over.set_result(final_message)

    def _task_done(self, task: "asyncio.Task[None]") -> None:
        self._fail(None if task.cancelled() else task.exception())

    def _fail(self, error: BaseException | None) -> None:
        if isinstance(error, UserError):
            if self._memory_limit and self._memory_limit.check_cgroup():  # the kernel may have chosen the keeper
                self._end()
            self._end(m.Refused(error.message, error.status))
        elif isinstance(error, OSError) and error.errno == errno.EMFILE:  # PMIx's sockets cannot be foreseen
            allowed = f"`ulimit -Hn` allows ({raise_descriptor_limit():,})"
            self._fail(UserError(f"the ranks need more open files than {allowed}; raise it, or run fewer", BROKEN))
        elif error:
            path = isinstance(error, OSError) and error.filename
            what = f"{path}: {reason(error)}" if path else repr(error)
            self._fail(UserError(f"the shepherd failed: {what}", BROKEN))

    # Before any rank starts

    async def _prepare(self) -> None:
        plan = self._plan
        if plan.spec.install:
            from mpj.daemon.shepherd import job_environment

            await job_environment.activate(plan, self._ask_for_packages, self._download)
        if plan.payloads or plan.spec.install:
            from mpj.daemon.shepherd import job_code

            await job_code.install(plan, self._download)
            _, how = await asyncio.gather(job_code.check(plan), self._keeper.start(self._on_keeper_event))
        else:
            how = await self._keeper.start(self._on_keeper_event)
        if self._keeper.printed:
            self._stream.send(m.Output(min(plan.ranks, default=0), m.STDERR, self._keeper.printed))
        _reserve_descriptors(len(plan.ranks), plan.processes)
        devices.check(plan)
        for line in binding.report(plan.spec, plan.ranks, plan.cpus):
            self._stream.send(m.Notice(line))
        with disk.writing_temporary(os.path.dirname(plan.scratch)):
            plan.write_files()
            if plan.spec.call:
                from mpj.daemon.shepherd import call_relay

                self._calls = call_relay.CallRelay(self._ranks, self._stream.send, self._pipes, plan.scratch)
            if plan.spec.batch:
                from mpj.daemon.shepherd.batch_node import BatchNode

                self._batch = BatchNode(plan, plan.spec.batch)
        if not self._batch:
            self._wireup.detect_pmix(plan)
        if not (self._batch or plan.on_one_node) and (plan.spec.port_range or any(plan.start.placement.ports)):
            from mpj.daemon.shepherd import free_ports

            await free_ports.wait(plan, lambda text: self._stream.send(m.Notice(text)))
        env = self._batch.ready if self._batch else devices.torch_master(plan)
        how += f"\n{plan.confinement}" if plan.confinement else ""
        self._stream.send(m.Ready(how, env))

    async def _download(self, payload: Payload, *takers: Callable[[bytes], object]) -> None:
        """Get a payload from the coordinator, asking a few chunks ahead, and pass each chunk to the `takers`."""
        offsets = range(0, payload.size, _CHUNK)
        for index in range(len(offsets) + _CHUNKS_AHEAD):
            if index < len(offsets):
                self._stream.send(m.ChunkRequest(payload.digest, offsets[index], _CHUNK))
            if index >= _CHUNKS_AHEAD:
                data = await self._chunks.get()
                for take in takers:
                    take(data)

    def _ask_for_packages(self, about: m.Describe) -> "asyncio.Future[m.Packages]":
        self._stream.send(about)
        return self._packages

    def _prepare_spawned(self, spawned: m.SpawnedWorld) -> None:
        try:
            plan = self._prepared[spawned.world] = self._plan.for_spawned(spawned)
            _reserve_descriptors(*[len(self._wireup.running) + plan.processes] * 2)
            self._keeper.send("commands", keeper_connection.fields(plan, plan.commands(True)[1]), plan.kvs_name)
            self._kvs_names.append(plan.kvs_name)
            with disk.writing_temporary(os.path.dirname(plan.scratch)):
                plan.write_files()
            self._wireup.detect_pmix(plan)
            problem = None
        except UserError as error:
            problem = error.message
        self._stream.send(m.Prepared(spawned.world, problem))

    # Messages from the coordinator

    async def _listen(self) -> None:
        while (message := await self._stream.receive()) and not isinstance(message, m.Verdict):
            match message:
                case m.Collect():
                    from mpj.daemon.shepherd import file_sender

                    await file_sender.serve(self._stream, message)
                    break
                case _ if self._over.done():
                    continue
                case m.Chunk(data):
                    self._chunks.put_nowait(data)
                case m.Packages():
                    self._packages.set_result(message)
                case m.SpawnedWorld():
                    self._prepare_spawned(message)
                case m.Go(world, env):
                    plan = self._prepared.pop(world)
                    self._wireup.add(plan)
                    self._unstarted += ((plan, local_rank, env) for local_rank in range(plan.processes))
                    self._start_more()
                case m.Signal("SIGTERM" | "SIGKILL" as name) if self._last_look or self._plan.spec.profile:
                    self._start_task(self._signal_after_last_look(signal.Signals[name]))
                case m.Signal(name):
                    self._signal(signal.Signals[name])
                case m.SampleRequest(m.FINAL_SAMPLE):
                    self._last_look = asyncio.create_task(
                        self._take_last_look(replace(message, seconds=m.UNWIND_SECONDS))
                    )
                case m.SampleRequest():
                    self._start_task(self._sample(message))
                case m.Calls() | m.Check() | m.Interrupt() if self._calls:
                    self._calls.handle(message)
                case m.Finish():
                    self._keeper.send("finish")
                case m.Credit(rank, stream, count) if rank in self._ranks:
                    self._ranks[rank].outputs[rank, stream].allow(count)
                case m.Terminal():
                    self._users_terminal = message
                    if self._terminal:
                        self._terminal.resize(message)
                case m.Input(data) if self._stdin:
                    self._stdin.feed(data)
                case _:
                    self._wireup.handle(message)
        self._end()

    def _start_task(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(self._task_done)

    @cached_property
    def _sampler(self) -> "Sampler":
        from mpj.daemon.shepherd.sampling import Sampler

        return Sampler(self._plan, self._ranks, lambda: self._suspended)

    async def _sample(self, order: m.SampleRequest) -> None:
        views = await self._sampler.sample(order)
        for first in range(0, len(views) + 1, _VIEWS_AT_ONCE):
            last = first + _VIEWS_AT_ONCE > len(views)
            self._stream.send(m.Sample(order.ticket, views[first : first + _VIEWS_AT_ONCE], last))

    async def _take_last_look(self, order: m.SampleRequest | None) -> float:
        """Get the stacks and profiles of ranks that are about to be ended. Returns the seconds that this took."""
        began = self._loop.time()
        if order:
            await self._sample(order)
        await self._sampler.collect_profiles()
        return self._loop.time() - began

    async def _signal_after_last_look(self, signum: signal.Signals) -> None:
        """KILL is put off as long as TERM was, so that the ranks have all of their grace."""
        arrived = self._loop.time()
        self._last_look = self._last_look or asyncio.create_task(self._take_last_look(None))
        await asyncio.sleep(arrived + await self._last_look - self._loop.time())
        if not self._over.done():
            self._signal(signum)

    def _signal(self, signum: signal.Signals) -> None:
        if signum not in (signal.SIGUSR1, signal.SIGUSR2):
            self._suspended = signum is signal.SIGSTOP
            self._stream.expect_silence(self._suspended)  # the launcher may be stopping too
        if signum in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            if not self._ranks:
                self._end()
                return
            while self._unstarted:
                plan, local_rank, _ = self._unstarted.pop()
                self._stream.send(m.Exited(plan.first + plan.ranks[local_rank], -signum, "unused", 0, False))
        self._keeper.send("signal", int(signum))
        if self._terminal and signum in (signal.SIGINT, signal.SIGTERM):
            self._terminal.hang_up_on_shell(self._ranks[self._plan.spec.stdin_rank or 0])
        self._start_more()

    def _start_more(self) -> None:
        while self._unstarted and self._starting < _STARTS_AHEAD and not self._suspended:
            self._starting += 1
            self._start(*self._unstarted.popleft())

    def _start(self, plan: Plan, local_rank: int, env: dict[str, str]) -> None:
        rank = plan.first + (in_world := plan.ranks[local_rank])
        ranks = plan.ranks if plan.spec.threads else [rank]
        pty = self._open_terminal() if plan.spec.pty and rank == plan.spec.stdin_rank else None
        if plan.spec.threads:
            conn: RankConnection = ThreadsConnection(ranks, plan.start.window, self._relay, self._wireup)
        else:
            terminal = (pty.output, pty.ranks_end) if pty else self._needs_terminal(plan, plan.appnums[in_world])
            conn = RankConnection(rank, plan.start.window, self._relay, self._wireup, self._pipes, terminal)
        self._ranks |= dict.fromkeys(ranks, conn)
        conn.on_calls = self._calls.add if self._calls else None
        if pty:
            stdin = os.dup(pty.ranks_end)
            os.dup2(stdin, conn.far_ends[1], inheritable=False)
        elif self._batch and self._batch.listener:
            stdin = self._batch.listener.detach()
        elif plan.spec.stdin_rank not in ranks:
            stdin = os.open(os.devnull, os.O_RDONLY)
        elif plan.start.shares_stdin:
            stdin = os.dup(0)
            linux.redirect_to_null(0)
        else:
            stdin, ours = os.pipe()
            self._stdin = StdinWriter(ours, self._stream.send)
        fds = [stdin, *conn.far_ends]
        env = env | plan.process_env(local_rank)
        env = self._batch.go(env) if self._batch else env | devices.variables(plan, local_rank)
        is_mpi_rank = not (self._batch or plan.is_shell(plan.appnums[in_world]))
        variables = env | (self._wireup.detected_variables(rank) if is_mpi_rank else _WITHOUT_PMI)
        section, cpus = (plan.number, plan.appnums[in_world]), [] if plan.spec.threads else plan.cpus[local_rank]
        self._keeper.send("start", rank, section, variables, cpus, plan.leading_args(in_world), bool(pty), fds=fds)
        for fd in fds:
            os.close(fd)

    def _open_terminal(self) -> "PseudoTerminal":
        from mpj.daemon.shepherd.pseudo_terminal import PseudoTerminal

        self._stdin = self._terminal = PseudoTerminal(self._stream.send, self._users_terminal)
        return self._terminal

    @staticmethod
    @cache
    def _needs_terminal(plan: Plan, section: int) -> bool:
        spec = plan.spec
        return line_buffering.needs_terminal(plan.programs[section], spec.sections[section].wdir, spec.drop_in)

    def _relay(self, message: m.Message) -> None:
        """Pass on a rank's news. A death closes sockets before the keeper tells of it, so a peer may complain first."""
        if isinstance(message, m.Failing) and not self._ranks[message.rank].is_dying():
            if self._dying_first is None:
                self._dying_first = [rank for rank, conn in self._ranks.items() if conn.is_dying()]
            message = replace(message, after=self._dying_first)
        self._stream.send(message)

    # Messages from the keeper

    def _on_keeper_event(self, message: Any) -> None:
        match message:
            case ("started", rank, pid):
                self._ranks[rank].pid = pid
                if self._memory_limit and not self._watching and (keeper := linux.Process(pid).parent):
                    self._watching = asyncio.create_task(self._memory_limit.watch(keeper))
                    self._watching.add_done_callback(self._task_done)
                self._starting -= 1
                self._start_more()
            case ("unborn", rank, why):
                raise UserError(f"cannot start rank {rank}: {why}; see `ulimit -u` and free memory", BROKEN)
            case ("exited", *details):
                self._rank_exited(*details)
            case ("notice", text):
                self._stream.send(m.Notice(text))
            case ("finished",):
                self._end()

    def _rank_exited(self, rank: int, code: int, peak_memory: int, cpu_seconds: float, core_dumped: bool) -> None:
        conn = self._ranks[rank]
        conn.drain()
        for raised in conn.unshown_exceptions():
            self._stream.send(raised)
        if self._memory_limit:
            self._memory_limit.check_cgroup()
        state = "finalized" if conn.finalized else self._wireup.state(rank)
        if state == "initialized" and (abort_code := conn.abort_code()) is not None:
            self._stream.send(conn.explained(pmi_server.aborted(rank, abort_code)))
        if code and conn.tripped():
            advice = "it uses Open MPI, which could not be told from outside; add --mpi openmpi"
            self._stream.send(m.Failing(rank, "unstartable", BROKEN, advice))
        if code:
            # What the dead ranks had mapped may have been freed by now.
            self._name_full_disks(peak_memory * len(self._ranks) if code == -signal.SIGBUS else 0)
        out_of_memory = code == -signal.SIGKILL and linux.oom_kills() > self._oom_kills
        crash = self._sampler.crash(conn) if -code in _CRASHES else b""
        end = m.Exited(rank, code, state, peak_memory, out_of_memory, 0, cpu_seconds, core_dumped, traceback=crash)
        # Its MPI_Finalize has failed half-way, as on a message that nobody received, and the others' must still end.
        excused = code == 0 and conn.finalized and self._wireup.state(rank) == "initialized"
        for event in conn.ends(replace(end, excused=excused)):
            self._stream.send(event)
        self._wireup.rank_ended(rank, excused)

    def _name_full_disks(self, freed: int) -> None:
        """Tell of each folder for shared memory or scratch files that has no more than `freed` bytes of room."""
        for folder in sorted({"/dev/shm", os.path.dirname(self._plan.scratch)} - self._named_full):
            with contextlib.suppress(OSError):
                found = os.statvfs(folder)
                free, total = found.f_bavail * found.f_frsize, found.f_blocks * found.f_frsize
                if total and free <= freed:
                    self._named_full.add(folder)
                    state = f"has only {units.size(free)} free of {units.size(total)}" if free else "is full"
                    effect = "a rank that needs more there fails, as a rule by SIGBUS"
                    self._stream.send(m.Notice(f"{folder} on {os.uname().nodename} {state}; {effect}"))


def _reserve_descriptors(ranks: int, processes: int) -> None:
    """Raise our limit on open files, or refuse the job. The keeper already runs, so ranks keep the original limit."""
    needed = processes * DESCRIPTORS + (ranks - processes) * 2 + _SPARE_DESCRIPTORS
    if needed > (hard := raise_descriptor_limit()):
        most = max(hard - _SPARE_DESCRIPTORS, 0) // DESCRIPTORS
        allowed = f"`ulimit -Hn` allows {hard:,}" + f", which is enough for {most:,}" * (ranks == processes)
        raise UserError(f"{counted(ranks, 'rank')} need {needed:,} open files; {allowed}", BROKEN)
