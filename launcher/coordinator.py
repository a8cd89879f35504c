"""The coordinator: carries messages between a job's nodes, its state and the user."""

import asyncio
import os
import signal
from collections.abc import Coroutine, Iterable

from mpj.core import messages as m
from mpj.core.errors import BROKEN, Refusal, printable
from mpj.core.ranges import named
from mpj.launcher import verdict
from mpj.launcher.exchange import Exchange
from mpj.launcher.job import SETTLE, Failure, Job, Phase
from mpj.launcher.nodes import Link, Nodes
from mpj.launcher.output import Output
from mpj.launcher.progress import Progress
from mpj.launcher.request import Request
from mpj.launcher.stdin import StdinRelay

_LAST_WRITES = 1.0  # how long a job that must end waits for a reader that is not reading


class Coordinator:
    """Installs no signal handler, so it can run in any thread."""

    def __init__(self, request: Request, nodes: Nodes, links: list[Link], began: float) -> None:
        """`began` is on the monotonic clock."""
        self._request = request
        self._nodes = nodes
        self._links = links
        self._streams = [link.stream for link in links]
        self._loop = asyncio.get_running_loop()
        self._job = Job(request.spec, len(links), began)
        self._exchange = Exchange(nodes.of_rank)
        self._output = Output(request.display, request.placement, nodes.of_rank, self._credit, self._end)
        self._unready = set(range(len(links)))
        self._busy = set(range(len(links)))
        self._over = asyncio.Event()
        self._hurry = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._stdin: StdinRelay | None = None
        self._tracebacks_shown = 0
        self._progress = Progress(self._output.show if os.isatty(2) and not request.display.quiet else lambda _: None)

    async def run(self) -> int:
        """See the job through, and return its exit status."""
        if self._job.deadline:
            self._loop.call_at(self._job.deadline, self._hurry.set)
        self._advance()
        async with asyncio.TaskGroup() as group:
            listeners = [group.create_task(self._listen(node)) for node in self._busy]
            await self._over.wait()
            for listener in listeners:
                listener.cancel()
        for node in sorted(self._busy):
            what = f"{self._nodes.names[node]} did not confirm that the job has ended there"
            self._job.failures.append(Failure(BROKEN, what))
        self._progress.finish()
        cause = verdict.lines(self._job, self._request.placement)[-1:]
        for stream in self._streams:
            stream.send(m.Verdict(self._job.status, printable("".join(cause))))
        if not await self._unless_hurried(self._output.flush()) and not self._job.failures:
            self._job.failures.append(Failure(BROKEN, "the ranks ended, but their last output was not read"))
        self._give_verdict()
        await self._unless_hurried(self._output.flush())
        self._output.close()
        return self._job.status

    def interrupt(self, signum: signal.Signals) -> None:
        self._hurry.set()
        self._job.interrupt(signum, self._loop.time())
        self._advance()

    def forward(self, signum: signal.Signals) -> None:
        self._broadcast(m.Signal(signum.name))

    async def _listen(self, node: int) -> None:
        try:
            while (message := await self._streams[node].receive()) and not isinstance(message, m.Done):
                self._hear(node, message)
            problem = None if message else self._links[node].explain_loss()
        except Refusal as refusal:
            problem = refusal.message
        self._busy.remove(node)
        if problem and self._job.running:
            self._end(Failure(BROKEN, f"lost {self._nodes.names[node]}: {problem}"), gone=self._nodes.ranks[node])
        self._job.ranks_gone(self._nodes.ranks[node], self._loop.time())
        self._advance()

    def _hear(self, node: int, message: m.Message) -> None:
        job, now = self._job, self._loop.time()
        match message:
            case m.Output(rank, stream, data):
                self._output.add(rank, stream, data)
                return
            case m.Want(digest, offset, count):
                self._streams[node].send(self._request.chunk(message))
                size = os.fstat(self._request.parcels[digest].fileno()).st_size
                self._progress.update(node, digest, offset + count, size, now)
            case m.Notice(text):
                self._output.say(self._locate(node, text))
            case m.Ready(how):
                self._on_ready(node, how)
            case m.Refused(text, status) if job.started or not job.failures:
                self._end(Failure(status, self._locate(node, text)))
            case m.InputTaken():
                self._stdin = self._stdin or StdinRelay(lambda data: self._streams[node].send(m.Input(data)))
                self._stdin.ask()
            case m.Values():
                self._exchange.put(message)
            case m.BarrierIn():
                for member, reply in self._exchange.enter(node, message):
                    self._streams[member].send(reply)
                self._check_barriers(job.exits.values())
            case m.Joined():
                self._exchange.joined = True
                self._check_barriers(job.exits.values())
            case m.NameRequest():
                self._streams[node].send(self._exchange.answer(message))
            case m.Failing():
                self._on_failing(message)
            case m.Stuck():
                job.ranks_stuck(message, now)
            case m.Exited():
                job.rank_exited(message, now)
                self._check_barriers([message])
        self._advance()

    def _locate(self, node: int, text: str) -> str:
        return text if self._request.route.launcher == "here" else f"on {self._nodes.names[node]}: {text}"

    def _on_ready(self, node: int, how: str) -> None:
        if self._request.display.verbose:
            self._output.say(f"{named('rank', self._nodes.ranks[node])} on {self._nodes.names[node]}: {how}")
        self._unready.remove(node)
        if not self._unready and not self._job.failures:
            self._progress.finish()
            try:
                self._output.open_files()
            except Refusal as refusal:
                self._end(Failure(refusal.status, refusal.message))
            self._job.start()

    def _on_failing(self, news: m.Failing) -> None:
        self._job.rank_failing(news, self._loop.time())
        if news.traceback:
            self._output.file_traceback(news.rank, news.traceback)
            if self._job.phase is Phase.RUNNING:  # the end may be hours away
                self._loop.call_later(SETTLE, self._show_tracebacks)

    def _check_barriers(self, ended: Iterable[m.Exited]) -> None:
        if self._job.phase is Phase.RUNNING:
            for news in filter(self._exchange.awaits, ended):
                self._job.rank_missed_barrier(news.rank, self._loop.time())

    def _end(self, failure: Failure, gone: Iterable[int] = ()) -> None:
        self._job.ranks_gone(gone, self._loop.time())
        self._job.end(failure, self._loop.time())
        self._advance()

    def _advance(self) -> None:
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
            self._streams[node].send(message)

    def _credit(self, credit: m.Credit) -> None:
        self._streams[self._nodes.of_rank[credit.rank]].send(credit)

    def _show_tracebacks(self) -> None:
        self._output.show(verdict.tracebacks(self._job.failures[self._tracebacks_shown :]))
        self._tracebacks_shown = len(self._job.failures)

    def _give_verdict(self) -> None:
        display = self._request.display
        self._show_tracebacks()
        lines = verdict.exit_codes(self._job) if display.exit_codes else []
        if not (display.quiet and self._job.started and self._job.status != BROKEN):
            lines += verdict.lines(self._job, self._request.placement)
        for line in lines:
            self._output.say(line)
        if self._job.failures and not display.quiet:
            self._output.show(verdict.table(self._job.failures[0].rows))

    async def _unless_hurried(self, writing: Coroutine[None, None, None]) -> bool:
        """Wait for the reader of our output as long as it takes, unless the user or the clock says to end."""
        task, hurry = asyncio.create_task(writing), asyncio.create_task(self._hurry.wait())
        await asyncio.wait([task, hurry], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([task], timeout=_LAST_WRITES)
        hurry.cancel()
        return not task.cancel()
