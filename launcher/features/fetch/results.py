"""A shipped job's results: record which nodes keep files, and with --fetch bring them back."""

import asyncio
import contextlib
import os
import signal

from msgspec.structs import replace

from mpj.core import messages as m
from mpj.core.errors import BROKEN, UserError, reason
from mpj.daemon.staging import kept_files
from mpj.launcher.job.coordinator import Coordinator
from mpj.launcher.job.feature import Feature
from mpj.launcher.job.state import Failure
from mpj.launcher.request import Request, Route
from mpj.launcher.staging import kept_records
from mpj.launcher.staging.kept_records import Part, Record
from mpj.launcher.stdio.progress import Progress
from mpj.net.inbox import Inbox


def earlier_record(request: Request) -> Record | None:
    """The record that the job's earlier attempts have left."""
    with contextlib.suppress(OSError, UserError):
        return kept_records.load(request.label, request.key)
    return None


def _for_later(route: Route) -> Route:
    """The route, as it works from any folder and outside the allocation. Under Slurm, `ssh` stands for srun."""

    def absolute(word: str | None) -> str | None:
        return os.path.abspath(word) if word and "/" in word else word

    pairs = zip(["", *route.ssh_args], route.ssh_args, strict=False)
    args = [os.path.abspath(word) if flag in ("-F", "-i") and os.path.isfile(word) else word for flag, word in pairs]
    ssh = None if route.launcher == "slurm" else absolute(route.ssh)
    return replace(route, ssh=ssh, agent=absolute(route.agent), ssh_args=args)


class Results(Feature):
    def __init__(self, job: Coordinator) -> None:
        request = job.request
        self._job = job
        self._request = request
        self._nodes = job.nodes
        self._parts: dict[int, Part] = {}  # of this attempt, by node
        self._inboxes: dict[int, Inbox] = {}  # of the nodes that are done
        self._fetching: asyncio.Task[None] | None = None
        self._ran = False
        self._summary: list[str] = []
        earlier = earlier_record(request)
        self._earlier = earlier.parts if earlier else []
        self._record = Record(
            key=request.key,
            label=request.label,
            machine=os.uname().nodename,
            route=_for_later(request.route),
            last_attempt=request.attempt,
            parts=list(self._earlier),
            task=request.task,
        )

    def before_ranks(self, ranks: range) -> None:
        """Record that each node may come to keep files."""
        self._ran = True
        self._parts |= {node: self._part(node) for node in range(len(self._nodes.connections))}
        if (problem := self._save()) and self._request.spec.fetch:
            self._job.output.say(f"`mpjctl fetch` will not know this job: {problem}")

    def on_message(self, node: int, message: m.Message) -> bool:
        if isinstance(message, m.Done):
            self._node_done(node, message.keeps_files)
        return False

    async def before_verdict(self) -> None:
        job = self._job
        will_run_again = job.again or (job.requeued and job.state.status)
        failure = await self._finish(not will_run_again, job.new_progress())
        if self._request.display.quiet:
            self._summary = []
        if failure and job.state.failures:
            self._summary.append(failure.what)
        elif failure:
            job.state.failures.append(failure)

    def summarize(self) -> None:
        for line in self._summary:
            self._job.output.say(line)

    def _node_done(self, node: int, keeps_files: bool) -> None:
        self._parts.pop(node, None)
        if keeps_files:
            self._parts[node] = replace(self._part(node), confirmed=True)
        if self._request.spec.fetch or self._request.route.launcher == "yarn":
            self._inboxes[node] = Inbox(self._nodes.connections[node].stream)

    async def _finish(self, is_last_attempt: bool, progress: Progress) -> Failure | None:
        self._save()
        try:
            target = self._request.spec.fetch or self._rescue_folder()
            if target and is_last_attempt and (self._record.parts or self._ran):
                return await self._fetch(target, progress)
            if target and self._goes_with_containers():
                return await self._fetch(os.path.join(target, f"attempt{self._request.attempt}"), progress)
            if lost := [part.host for part in self._parts.values() if not (part.confirmed or target)]:
                command = f"mpjctl fetch {self._record.name}"
                self._summary = [f"any files that the ranks wrote stay on {', '.join(lost)}, for `{command}`"]
            return None
        finally:
            for inbox in self._inboxes.values():
                inbox.close()

    def _rescue_folder(self) -> str | None:
        """Without --fetch: where to bring the files that no later fetch could reach, if a container has any."""
        if self._request.route.launcher != "yarn":
            return None
        parts = self._parts.items()
        self._parts = {node: part for node, part in parts if node in self._inboxes or kept_files.find(part.folder)}
        self._save()  # without the containers that were lost
        if not self._goes_with_containers():
            return None
        return os.path.join(self._request.spec.cwd, f"mpjrun-{self._request.key}")

    def _goes_with_containers(self) -> bool:
        """Whether YARN will have removed some of this attempt's files by the time that the last attempt ends."""
        is_yarn = self._request.route.launcher == "yarn"
        return is_yarn and not all(kept_files.find(part.folder) for part in self._parts.values())

    def on_interrupt(self, signum: signal.Signals) -> bool:
        """Stop the fetch, if one is under way."""
        return bool(self._fetching and self._fetching.cancel(signum))

    async def _fetch(self, target: str, progress: Progress) -> Failure | None:
        from mpj.launcher.features.fetch.fetcher import Fetcher
        from mpj.launcher.features.fetch.kept_parts import Link

        if self._request.detached and not os.path.isdir(target):  # it was made on the machine that submitted the job
            command = f"mpjctl fetch {self._record.name} DIR"
            self._summary = [f"{os.uname().nodename} has no {target}, so the nodes keep the files, for `{command}`"]
            return None
        nodes, fetcher = self._nodes, Fetcher(self._record, target, progress)
        links: dict[str, Link | None] = dict.fromkeys(nodes.names)
        links |= {nodes.names[node]: Link(nodes.connections[node], inbox) for node, inbox in self._inboxes.items()}
        self._fetching, status = asyncio.create_task(fetcher.run(links)), BROKEN
        try:
            await self._fetching
        except asyncio.CancelledError as stop:
            status = 128 + (stop.args or [signal.SIGINT])[0]
        unasked = not self._request.spec.fetch
        self._summary = fetcher.summary(with_total=unasked or os.isatty(2) or self._request.display.verbose)
        return Failure(status, what) if (what := fetcher.failure(interrupted=status != BROKEN)) else None

    def _part(self, node: int) -> Part:
        request, conn = self._request, self._nodes.connections[node]
        in_container = request.route.launcher == "yarn"  # whose files are gone, unless they are in a home that we share
        if in_container or not conn.remote:
            launcher = "here"
        elif request.route.launcher in ("slurm", "qrsh"):  # which work only while the allocation lasts
            launcher = "auto"
        else:
            launcher = "ssh" if conn.child else "daemon"
        folder = kept_files.folder_name(request.job_id, request.attempt, node)
        return Part(
            host=self._nodes.names[node],
            folder=folder,
            launcher=launcher,
            attempt=request.attempt,
            confirmed=in_container,
            from_start=True,
        )

    def _save(self) -> str | None:
        self._record.parts = [*self._earlier, *(self._parts[node] for node in sorted(self._parts))]
        try:
            kept_records.save(self._record)
        except OSError as error:
            return f"{error.filename}: {reason(error)}"
        return None
