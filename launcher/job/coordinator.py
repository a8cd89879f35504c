"""The coordinator: the event loop that connects a job's nodes with its state and the user.

It feeds the nodes' messages to JobState, Exchange and OutputRouter, sends out what those decide, and at the end prints
the verdict.
"""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mpj.core import messages as m
from mpj.core.errors import BROKEN, TIME_LIMIT, UserError, printable
from mpj.core.ranges import named
from mpj.core.views import RankView
from mpj.launcher.job import stack_table, verdict
from mpj.launcher.job.exchange import Exchange
from mpj.launcher.job.snapshots import Snapshots
from mpj.launcher.job.state import SETTLE, TWICE, Failure, JobState, Phase
from mpj.launcher.request import Request
from mpj.launcher.stdio.progress import Progress
from mpj.launcher.stdio.routing import OutputRouter
from mpj.launcher.stdio.stdin import StdinRelay
from mpj.launcher.transport.nodes import Nodes

if TYPE_CHECKING:
    from mpj.launcher.job.caller import Caller
    from mpj.launcher.job.installer import Installer
    from mpj.launcher.job.profiles import Profiles
    from mpj.launcher.job.results import Results
    from mpj.launcher.job.spawn import Spawner
    from mpj.launcher.stdio.raw_terminal import RawTerminal
    from mpj.launcher.transport.connect import Connector

_LAST_WRITES = 1.0  # how long a job that must end waits for a reader that is not reading


class Coordinator:
    """Runs one attempt at a job. It installs no signal handler, so it can run in any thread."""

    def __init__(self, request: Request, nodes: Nodes, began: float, connector: "Connector | None") -> None:
        """`began` is on the monotonic clock. A job on this machine alone has no `connector`."""
        self._request = request
        self._nodes = nodes
        self._connector = connector
        self._spawner: Spawner | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._env: dict[str, str] = {}
        self.before_stop: Callable[[], None] = lambda: None  # for Ctrl-Z
        self.again = False  # another attempt is to follow
        self.requeued = False  # a queue will run the job again
        self._loop = asyncio.get_running_loop()
        self._job = JobState(request.spec, len(nodes.connections), began)
        self.snapshots = Snapshots(request, nodes, self._job, began)
        self._exchange = Exchange(nodes.of_rank)
        self._output = OutputRouter(
            request, nodes, lambda status, what: self.end(Failure(status, what, permanent=True))
        )
        self._unready = set(range(len(nodes.connections)))
        self._busy = set(self._unready)
        self._over = asyncio.Event()
        self._hurry = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._stdin: StdinRelay | None = None
        self._tracebacks_shown: set[int | None] = set()  # by rank
        self._progress = self._new_progress()
        self._results: Results | None = None
        if request.spec.shipped or request.spec.scripts or request.route.launcher == "yarn":
            from mpj.launcher.job import results

            self._results = results.Results(request, nodes, self._output.say)
        self.terminal: RawTerminal | None = None  # with --pty, while its rank runs
        self._profiles: Profiles | None = None
        if request.spec.profile:
            from mpj.launcher.job import profiles

            self._profiles = profiles.Profiles(request.spec.profile)
        self._installer: Installer | None = None
        if wanted := request.spec.install:
            from mpj.launcher.job import installer

            self._installer = installer.Installer(request, wanted, nodes, self._progress.step, self._output.say)
        self._caller: Caller | None = None
        if (fd := request.display.values) is not None:
            from mpj.launcher.job import caller

            self._caller = caller.Caller(fd, request, nodes, self._output, self)

    async def run(self) -> int:
        """Run the job to its end, and return its exit status."""
        if self._job.deadline:
            self._loop.call_at(self._job.deadline, self._hurry.set)
        self._advance()
        async with asyncio.TaskGroup() as self._group:
            for node in self._busy:
                self._start_task(self._listen(node))
            try:
                await self._over.wait()
            finally:
                self._give_terminal_back()
            for task in self._tasks:
                task.cancel()
        if self._stdin:
            self._stdin.close()
        if self._connector:
            await self._explain_losses(self._connector)
        self.again = self._job.worth_repeating and self._request.attempt < self._request.restarts
        for node in sorted(self._busy):
            what = f"{self._nodes.names[node]} did not confirm that the job has ended there"
            self._job.failures.append(Failure(BROKEN, what))
        self._progress.finish()
        if (ranks := self.snapshots.final_sample()) and self._job.status == TIME_LIMIT:
            self._job.failures[0] = replace(self._job.failures[0], rows=stack_table.rows(ranks))
        notes = await self._finish_results(self._results) if self._results else []
        if self._profiles and self._profiles.problem:
            self._job.failures.append(Failure(BROKEN, self._profiles.problem))
        cause = verdict.lines(self._job, self._nodes)[-1:]
        for conn in self._nodes.connections:
            conn.stream.send(m.Verdict(self._job.status, printable("".join(cause)), self.again))
        was_read = await self._unless_hurried(self._output.flush())
        if self._caller:
            was_read &= await self._unless_hurried(self._caller.finish())
        if not was_read and not self._job.failures:
            self._job.failures.append(Failure(BROKEN, "the ranks ended, but their last output was not read"))
        if self._profiles and self._job.started:
            summary = self._profiles.finish(len(self._nodes.of_rank))
            self._output.show(b"" if self._request.display.quiet else summary.encode())
        for line in notes:
            self._output.say(line)
        self._give_verdict()
        await self._unless_hurried(self._output.flush())
        self._output.close()
        return self._job.status

    async def _explain_losses(self, connector: "Connector") -> None:
        async def explain(index: int, host: str) -> None:
            if loss := await connector.explain(host):
                status, what, permanent = loss
                self._job.failures[index] = Failure(status, what, permanent=permanent, host=host, taken_back=True)

        failures = enumerate(self._job.failures)
        await asyncio.gather(
            *(explain(index, one.host) for index, one in failures if one.host and one.status == BROKEN)
        )

    async def _finish_results(self, results: "Results") -> list[str]:
        """Fetch the files, if that was asked for. Returns the lines to show ahead of the verdict."""
        failure = await results.finish(not (self.again or (self.requeued and self._job.status)), self._new_progress())
        notes = [] if self._request.display.quiet else results.summary
        if failure and self._job.failures:
            return [*notes, failure.what]
        self._job.failures += filter(None, [failure])
        return notes

    def _new_progress(self) -> Progress:
        return Progress((lambda _: None) if self._request.display.quiet else self._output.show, os.isatty(2))

    @property
    def refused_by(self) -> str | None:
        return self._job.refused_by

    def interrupt(self, signum: signal.Signals) -> None:
        if self._results and self._results.give_up(signum):
            self._hurry.set()
        elif signum is signal.SIGINT and self._job.pass_on_interrupt(self._loop.time()):
            self._loop.call_later(SETTLE, self._say_how_to_end)
        else:
            self._hurry.set()
            self._job.interrupt(signum, self._loop.time())
        self._advance()

    def _say_how_to_end(self) -> None:
        if self._job.phase is Phase.RUNNING and os.isatty(2):
            self._output.say(f"the ranks go on after Ctrl-C; twice within {TWICE:g} s ends them")

    def forward(self, signum: signal.Signals) -> None:
        if not (signum is signal.SIGCONT and self._job.suspended):  # `fg` ends only what Ctrl-Z began
            self._broadcast(m.Signal(signum.name))
        if self.terminal and signum in (signal.SIGSTOP, signal.SIGCONT):
            (self.terminal.leave if signum is signal.SIGSTOP else self.terminal.enter)()
        for conn in self._nodes.connections if signum is signal.SIGCONT else ():
            conn.stream.excuse_pause()

    def cancel(self, why: Failure) -> None:
        """End the job as failed, unless its last rank has already ended."""
        if self._job.running:
            self.end(why)

    def suspend(self, stop: bool) -> None:
        self._job.suspend(stop)
        self._advance()

    async def sample(self, with_stacks: bool, native: bool = False) -> list[RankView]:
        return await self.snapshots.sample(self._busy if self._job.started else (), with_stacks, native)

    def show_stacks(self) -> None:
        async def show() -> None:
            rows = stack_table.rows(await self.sample(with_stacks=True))
            self._output.show(f"mpjrun: where the ranks are; the job goes on\n{stack_table.table(rows)}".encode())

        if not self._over.is_set():
            self._start_task(show())

    def _start_task(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := self._group.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _listen(self, node: int) -> None:
        conn = self._nodes.connections[node]
        try:
            while (message := await conn.stream.receive()) and not isinstance(message, m.Done):
                self._handle(node, message)
            problem = None if message else conn.explain_loss()
            if isinstance(message, m.Done) and self._results:
                self._results.node_done(node, message.keeps_files)
        except UserError as error:
            problem = error.message
        self._busy.remove(node)
        name, ranks, now = self._nodes.names[node], self._nodes.ranks[node], self._loop.time()
        if problem:
            self._job.node_lost(name, ranks, problem, conn.stream.own_pause(), now)
        else:
            self._job.ranks_gone(ranks, now)
        self._advance()

    def _handle(self, node: int, message: m.Message) -> None:
        if self._caller and self._caller.handle(node, message):
            return
        job, now = self._job, self._loop.time()
        match message:
            case m.Output(rank, stream, data):
                self._output.add(rank, stream, data)
                return
            case m.Handover(rank) if pipes := self._nodes.connections[node].pipes:
                self._output.take_over(rank, pipes)
            case m.Describe() if self._installer:
                self._installer.heard[node] = message
                self._start_task(self._install(self._installer.answer()))
            case m.ChunkRequest(digest, offset, count) if self._installer and digest in self._installer.packages:
                self._start_task(self._install(self._installer.send_chunk(node, message)))
                self._progress.update(node, digest, offset + count, self._installer.packages[digest].size)
            case m.ChunkRequest(digest, offset, count):
                self._nodes.send(node, self._request.chunk(message))
                size = os.fstat(self._request.payloads[digest].fileno()).st_size
                self._progress.update(node, digest, offset + count, size)
            case m.Notice(text):
                self._output.say(self._locate(node, text))
            case m.Ready() if self._spawner and node not in self._unready:
                self._spawner.replied(node, 0, None)
            case m.Prepared(world, problem) if self._spawner:
                self._spawner.replied(node, world, problem)
            case m.Ready(how, env):
                self._env |= env
                self._on_ready(node, how)
            case m.Refused(text, status) if job.started or not job.failures:
                self.end(Failure(status, self._locate(node, text), host=self._nodes.names[node]))
            case m.InputTaken():
                self._stdin = self._stdin or StdinRelay(lambda data: self._nodes.send(node, m.Input(data)))
                self._stdin.ask()
            case m.Values():
                self._exchange.put(message)
            case m.Gathered():
                self._exchange.gather(node, message)
            case m.BarrierIn():
                for member, reply in self._exchange.enter(node, message):
                    self._nodes.send(member, reply)
                self._check_barriers(job.exits.values())
            case m.Joined(rank) if not self._nodes.world_of(rank):
                self._exchange.joined = True
                self._check_barriers(job.exits.values())
            case m.Question(_, _, m.Spawn() as spawn):
                self._start_task(self._spawn(message, spawn))
            case m.Question(_, _, m.Fetch(rank)):
                self._nodes.send_to_rank(rank, message)
            case m.Question():
                for answer in self._exchange.answer(message):
                    self._nodes.send(answer.node, answer)
            case m.Answer(asker):
                self._nodes.send(asker, message)
            case m.Failing():
                self._output.drain(message.rank)
                self._on_failing(message)
            case m.Sample():
                self.snapshots.handle(node, message)
            case m.Profile(rank, data) if self._profiles:
                self._profiles.add(rank, data)
            case m.Debugging(at_prompt):
                job.debugging(at_prompt, now)
            case m.Stuck():
                job.ranks_stuck(message, now)
            case m.Exited():
                self._output.drain(message.rank)
                if message.rank == self._request.spec.stdin_rank:
                    self._give_terminal_back()
                job.rank_exited(message, now)
                if message.traceback:
                    self._output.file_traceback(message.rank, message.traceback)
                for member, reply in self._exchange.excuse(message.rank) if message.excused else ():
                    self._nodes.send(member, reply)
                self._check_barriers([message])
        self._advance()

    async def _install(self, step: Awaitable[None]) -> None:
        try:
            await step
        except UserError as error:
            self._progress.finish()
            self.end(Failure(error.status, error.message, permanent=True))

    def _locate(self, node: int, text: str) -> str:
        return text if self._request.route.launcher == "here" else f"on {self._nodes.names[node]}: {text}"

    def _on_ready(self, node: int, how: str) -> None:
        if self._request.display.verbose:
            for line in how.split("\n"):
                self._output.say(f"{named('rank', self._nodes.ranks[node])} on {self._nodes.names[node]}: {line}")
        self._unready.remove(node)
        if not self._unready and not self._job.failures:
            self._progress.finish()
            if self._installer:
                self._installer.drop_files()
            try:
                self._output.open_files(range(len(self._nodes.of_rank)))
            except UserError as error:
                self.end(Failure(error.status, error.message))
            if self._results:
                self._results.ranks_start()
            if self._request.spec.pty:
                self._take_terminal()
            self._job.start(self._env)

    def _take_terminal(self) -> None:
        from mpj.launcher.stdio.raw_terminal import RawTerminal

        rank = self._request.spec.stdin_rank or 0
        self.terminal = RawTerminal(lambda message: self._nodes.send_to_rank(rank, message), self._output.set_raw)
        self.terminal.describe()
        self.terminal.enter()

    def _give_terminal_back(self) -> None:
        if self.terminal:
            self.terminal.leave()
        self.terminal = None

    async def _spawn(self, question: m.Question, spawn: m.Spawn) -> None:
        from mpj.launcher.job.spawn import Spawner

        def listen(node: int) -> None:
            self._busy.add(node)
            self._start_task(self._listen(node))

        def admit(ranks: range) -> None:
            self._output.open_files(ranks)
            if self._results:
                self._results.ranks_start()
            self._job.running.update(ranks)

        self._spawner = self._spawner or Spawner(
            self._nodes, self._job, self._connector.add if self._connector else None
        )
        try:
            world = str(await self._spawner.spawn(spawn, listen, admit)).encode()
        except UserError as error:
            world = None
            self._output.say(f"rank {spawn.parent} could not spawn: {error.message}")
        self._nodes.send(question.node, m.Answer(question.node, question.ticket, world))

    def _on_failing(self, event: m.Failing) -> None:
        self._job.rank_failing(event, self._loop.time())
        if event.traceback:
            self._output.file_traceback(event.rank, event.traceback)
            if self._job.phase is Phase.RUNNING:  # the end may be hours away
                self._loop.call_later(SETTLE, self._show_tracebacks)

    def _check_barriers(self, ended: Iterable[m.Exited]) -> None:
        if self._job.phase is Phase.RUNNING:
            for event in filter(self._exchange.awaits, ended):
                self._job.rank_missed_barrier(event.rank, self._loop.time())

    def end(self, failure: Failure) -> None:
        self._job.end(failure, self._loop.time())
        self._advance()

    def _advance(self) -> None:
        """Let the state act on the time, broadcast its orders, and set a timer for its next deadline."""
        job = self._job
        job.tick(self._loop.time())
        for order in job.take_orders():
            self._broadcast(order)
        if self._timer:
            self._timer.cancel()
        if not self._busy or job.phase is Phase.ABANDONED:
            self._over.set()
        elif job.deadline is not None:
            self._timer = self._loop.call_at(job.deadline, self._advance)

    def _broadcast(self, message: m.Message) -> None:
        for node in self._busy:
            self._nodes.send(node, message)

    def _show_tracebacks(self) -> None:
        new = [each for each in self._job.failures if each.traceback and each.rank not in self._tracebacks_shown]
        self._tracebacks_shown.update(each.rank for each in new)
        if self._request.display.values is None:
            self._output.show(verdict.tracebacks(new))

    def _give_verdict(self) -> None:
        display = self._request.display
        if display.values is not None:
            return
        self._show_tracebacks()
        lines = verdict.exit_codes(self._job) if display.exit_codes else []
        if not (display.quiet and self._job.started and self._job.status != BROKEN):
            lines += verdict.lines(self._job, self._nodes)
        for line in lines:
            self._output.say(line)
        if self._job.failures:
            cause = self._job.failures[0]
            table = "" if display.quiet else stack_table.table(cause.rows)
            self._output.show(table.encode())
            if lines and self._request.number:  # a queued job is read from its files
                said = "".join(f"mpjrun: {printable(line)}\n" for line in lines)
                self._output.file_verdict(cause.rank, (said + table).encode())
        if self.again:
            self._output.say(f"starting again: restart {self._request.attempt + 1} of {self._request.restarts}")

    async def _unless_hurried(self, writing: Coroutine[None, None, None]) -> bool:
        """Wait for output to be written, but only briefly after a signal or the time limit. True if it was."""
        task, hurry = asyncio.create_task(writing), asyncio.create_task(self._hurry.wait())
        await asyncio.wait([task, hurry], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([task], timeout=_LAST_WRITES)
        hurry.cancel()
        return not task.cancel()
