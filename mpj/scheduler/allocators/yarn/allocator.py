"""One YARN application for a job: ask for its containers, grant them when all have come, and report their ends.

A container ends with its shepherd, so each attempt at the job has a new set, and a new grant.
"""

import contextlib
import itertools
import math
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable

from mpj.core import units
from mpj.core.errors import BROKEN, UserError, printable
from mpj.core.ranges import counted
from mpj.core.spec import Share
from mpj.core.verdict_text import standalone
from mpj.core.views import Report
from mpj.launcher.request import Request
from mpj.launcher.transport.connect import Connector, Loss
from mpj.launcher.transport.yarn import Containers, Place
from mpj.scheduler.allocation import Allocator, Ending, Grant, Need, Offer
from mpj.scheduler.allocators.yarn import diagnostics, master, sizing
from mpj.scheduler.allocators.yarn.sizing import Size

_QUIET_SECONDS = 5  # a shorter wait is usual, and not worth a word
_REPEAT_SECONDS = 20  # between such words, so that there is not one for each container
_ANSWER_SECONDS = 30  # for the ResourceManager, whose client would keep trying for a quarter of an hour
_HOLD_SECONDS = (10, 20)  # the range of the first wait with a part of the containers
_AWAY_SECONDS = 3  # after giving those back: a few of the nodes' heartbeats, at which YARN hands them out
_KILLED = 128 + signal.SIGTERM


class YarnAllocator(Allocator):
    def __init__(self, queue: str, need: Need) -> None:
        super().__init__()
        if need.gpus:
            raise UserError("mpjrun does not ask YARN for GPUs, so -gpus-per-proc cannot go with it")
        self._need = need
        self._command = master.command()
        self._master = master.Master(self._command)
        self._address = self._application = ""
        self._cluster: sizing.Cluster | None = None
        self._surveyed: list[list[str]] = []
        self._numbers = itertools.count(1)
        self._wanted: dict[int, sizing.Container] = {}  # for the next or current grant, by the request's number
        self._held: dict[int, Place] = {}
        self._grants = 0
        self._headroom = math.inf
        self._since = time.monotonic()
        self._last_granted = self._explained = 0.0
        self._ask_at = math.inf
        self._patience = random.uniform(*_HOLD_SECONDS)
        self._finished = False
        self.places: dict[str, Place] = {}  # of the current grant, by the name of the job's node
        self.losses: dict[str, Loss | None] = {}  # by container; None for one that has ended well
        self.on_loss: Callable[[], None] = lambda: None
        self.offers.enter(Offer(number=1, lease=8))
        self._master.send("submit", need.name, queue or "default")

    def fileno(self) -> int:
        return -1 if self.offers.final_ending() else self._master.fileno()

    def poll(self) -> None:
        if self.offers.final_ending():
            return
        try:
            for verb, *words in self._master.receive():
                self._hear(verb, words)
            if self._master.has_gone:
                raise UserError(
                    f"mpjrun's master for YARN has gone: {self._master.last_error_line()}".rstrip(": "), BROKEN
                )
            self._give_way()
            self._explain_wait()
        except UserError as error:
            self.offers.update(completed=[Ending(self._grants + 1, error.status, error.message)])
            self.losses |= {place.container: Loss(error.status, error.message, True) for place in self.places.values()}
            self.on_loss()
            if not self.places:  # else `release` follows, when the ranks have been stopped
                self._finish("FAILED", error.message)

    def transport(self, request: Request) -> Connector:
        return Containers(request, self)

    def start(self, container: str, command: str, secret: str) -> None:
        self._master.send("start", container, command, secret)

    def hurry(self) -> None:
        """Have the master ask YARN for news often, for a few seconds."""
        self._master.send("hurry")

    def renew(self) -> bool:
        self._give_back()
        self._since = time.monotonic()
        self.offers.update(granted=[], reason="")
        self._master.send("survey")
        return True

    def release(self, grant: int, report: Report, refused_by: str | None) -> None:
        interrupted = (report.cause or "").startswith("interrupted")
        state = "KILLED" if interrupted else "FAILED" if report.status else "SUCCEEDED"
        self._finish(state, standalone(report.cause or ""))

    def _hear(self, verb: str, words: list[str]) -> None:
        match verb, *words:
            case "starting", address:
                self._address, self._since = address, time.monotonic()
            case "submitting", application:
                self._application = application
            case "registered", queue, memory, cores, counted_resources:
                self._cluster = sizing.Cluster(queue, Size(int(memory), int(cores)), "CPU" in counted_resources)
                self._master.send("survey")
            case ("node" | "queue", *_):
                self._surveyed.append([verb, *words])
            case ("surveyed",):
                self._ask_for_all()
            case "headroom", memory:
                self._headroom = int(memory)
            case "granted", container, number, host, memory:
                self._take(int(number), Place(container, host), int(memory))
            case "completed", container, status, said:
                self._lose(container, lambda host: diagnostics.loss(container, host, int(status), said), status == "0")
            case "unstartable", container, said:
                why = diagnostics.in_one_line(said)
                self._lose(container, lambda host: Loss(BROKEN, f"YARN could not start {container} on {host}: {why}"))
            case "ended", state, said:
                why = diagnostics.in_one_line(said)
                if state == "KILLED":
                    raise UserError(f"YARN's {self._application} was killed: {why}", _KILLED)
                what = "YARN has ended the job" if self._cluster else "cannot submit the job to YARN"
                raise UserError(f"{what}: {why}", BROKEN)

    def _ask_for_all(self) -> None:
        assert self._cluster
        lines, self._surveyed = self._surveyed, []
        nodes = [(words[1], list(map(int, words[2:]))) for words in lines if words[0] == "node"]
        if unwanted := self._unwanted({host for host, _ in nodes}):
            self._master.send("avoid", *unwanted)
        sizes = [numbers for host, numbers in nodes if host not in unwanted]
        limits = [Size(int(words[1]), int(words[2])) for words in lines if words[0] == "queue" and int(words[1])]
        self._cluster = self._cluster._replace(
            nodes=[Size(memory, cores) for memory, cores, _, _ in sizes],
            free=[Size(memory - taken, cores - busy) for memory, cores, taken, busy in sizes],
            queue_limit=max(limits, default=None),
        )
        for container in sizing.divide(self._need, self._cluster):
            self._ask(container)

    def _unwanted(self, hosts: set[str]) -> set[str]:
        """The hosts that --require and --exclude rule out. A name need not have its domain."""

        def named(names: tuple[str, ...]) -> set[str]:
            return {host for host in hosts if {host.lower(), host.lower().partition(".")[0]} & set(names)}

        unknown = [name for name in self._need.require + self._need.avoid if not named((name,))]
        if unknown and not self._grants:  # later, it may be the node that was lost
            raise UserError(f"{unknown[0]} is not one of YARN's nodes; `yarn node -list` lists them")
        return named(self._need.avoid) | (hosts - named(self._need.require) if self._need.require else set())

    def _ask(self, container: sizing.Container) -> None:
        self._wanted[number := next(self._numbers)] = container
        self._master.send("ask", number, *container.size)

    def _take(self, number: int, place: Place, memory: int) -> None:
        if number not in self._wanted or number in self._held:
            self._master.send("release", place.container)
            return
        self._held[number], self._last_granted = place, time.monotonic()
        if len(self._held) == len(self._wanted):
            self._grant()
        elif memory > (asked := self._wanted[number].size).memory and self._cluster:
            # Only now is it known how YARN rounds a request up.
            rounded = [
                one._replace(size=Size(memory, asked.cores)) if one.size == asked else one
                for one in self._wanted.values()
            ]
            if why := sizing.why_never(rounded, self._cluster):
                raise UserError(f"{why}, since it rounds a container up to {units.size(memory << 20)}")

    def _grant(self) -> None:
        """Each container is a node of the job. A host's second one is called `host#2`."""
        seen, shares = Counter[str](), []
        for number, place in sorted(self._held.items(), key=lambda held: (held[1].host, held[0])):
            seen[place.host] += 1
            self.places[name := place.host + f"#{seen[place.host]}" * (seen[place.host] > 1)] = place
            ranks, size = self._wanted[number]
            shares.append(Share(name, ranks, size.cores))
        self._grants += 1
        self.offers.update(granted=[Grant(id=self._grants, shares=shares, launcher="yarn")])

    def _lose(self, container: str, word: Callable[[str], Loss], ended_well: bool = False) -> None:
        for number, place in list(self._held.items()):
            if place.container == container and self.places:
                self.losses.setdefault(container, None if ended_well else word(place.host))
                self.on_loss()
            elif place.container == container:  # preempted or expired, while it waited for the others
                del self._held[number]
                self._ask(self._wanted.pop(number))

    def _give_way(self) -> None:
        """Two jobs may each hold what the other lacks. So give ours back and ask again later, but ever more seldom.

        Meanwhile no request may stand, or YARN would reserve the same room for us again.
        """
        now = time.monotonic()
        if self._held and not self.places and now > self._last_granted + self._patience:
            self._patience, self._ask_at = self._patience * 2, now + _AWAY_SECONDS
            self._give_back()
        elif now > self._ask_at:
            self._ask_at = math.inf
            self._master.send("survey")

    def _give_back(self) -> None:
        self._master.send("withdraw")
        for place in self._held.values():
            self._master.send("release", place.container)
        self._wanted, self._held, self.places = {}, {}, {}

    def _explain_wait(self) -> None:
        waited, manager = time.monotonic() - self._since, f"YARN's ResourceManager at {self._address}"
        if self.places or waited < _QUIET_SECONDS or not self._address:
            return
        if not self._application and waited > _ANSWER_SECONDS:
            raise UserError(f"{manager} did not answer in {_ANSWER_SECONDS} s; is HADOOP_CONF_DIR right?", BROKEN)
        if not self._application:
            why = f"{manager} has yet to answer"
        elif not self._cluster:
            why = f"YARN has yet to admit {self._application}"
        elif not self._wanted:
            return
        else:
            why = f"{self._application} has {len(self._held)} of {counted(len(self._wanted), 'container')}"
            if self._headroom < min(container.size.memory for container in self._wanted.values()):
                why += ", and its queue has no room for another"
        if not self.offers.latest.reason or time.monotonic() > self._explained + _REPEAT_SECONDS:
            self._explained = time.monotonic()
            self.offers.update(reason=why)

    def _finish(self, status: str, why: str) -> None:
        """If the master has been killed, another ends the application, which YARN would keep for ten minutes."""
        if self._finished:
            return
        self._finished, was_killed = True, self._master.has_gone
        if self._master.finish(status, why) or not self._cluster:
            return
        if was_killed:
            (heir := master.Master(self._command)).send("adopt", self._application)
            if heir.finish(status, why):
                return
        notice = f"YARN has not confirmed the end of {self._application}; `yarn application -kill` ends it"
        with contextlib.suppress(OSError):
            os.write(2, f"mpjrun: {printable(notice)}\n".encode())
