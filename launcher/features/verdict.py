"""Print the ranks' tracebacks, and at the end why the job has failed."""

import asyncio

from mpj.core import messages as m
from mpj.core.errors import BROKEN, printable
from mpj.launcher.job import stack_table, verdict
from mpj.launcher.job.coordinator import Coordinator
from mpj.launcher.job.feature import Feature
from mpj.launcher.job.state import SETTLE, Phase


class Verdict(Feature):
    def __init__(self, job: Coordinator) -> None:
        self._job = job
        self._shown: set[int | None] = set()  # the ranks whose tracebacks have been printed

    def on_message(self, node: int, message: m.Message) -> bool:
        if isinstance(message, m.Failing) and message.traceback:
            asyncio.get_running_loop().call_later(SETTLE, self._show_if_job_goes_on)
        return False

    def summarize(self) -> None:
        job, state, display = self._job, self._job.state, self._job.request.display
        self._show_tracebacks()
        lines = verdict.exit_codes(state) if display.exit_codes else []
        if not (display.quiet and state.started and state.status != BROKEN):
            lines += verdict.lines(state, job.nodes)
        for line in lines:
            job.output.say(line)
        if state.failures:
            cause = state.failures[0]
            table = "" if display.quiet else stack_table.table(cause.rows)
            job.output.show(table.encode())
            if lines and job.request.number:  # a queued job is read from its files
                said = "".join(f"mpjrun: {printable(line)}\n" for line in lines)
                job.output.file_verdict(cause.rank, (said + table).encode())
        if job.again:
            job.output.say(f"starting again: restart {job.request.attempt + 1} of {job.request.restarts}")

    def _show_if_job_goes_on(self) -> None:
        """As under --keep-going, where the end may be hours away."""
        if self._job.state.phase is Phase.RUNNING:
            self._show_tracebacks()

    def _show_tracebacks(self) -> None:
        new = [each for each in self._job.state.failures if each.traceback and each.rank not in self._shown]
        self._shown.update(each.rank for each in new)
        self._job.output.show(verdict.tracebacks(new))
