"""MPI wire-up on one node: passes messages between the ranks' PMI servers and the coordinator.

Each world has a PMI-1 server. The node's one PMIx server is started only when a rank needs it.
"""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec.structs import replace

from mpj.core import messages as m
from mpj.core.errors import UserError
from mpj.daemon.plan import libraries, open_mpi
from mpj.daemon.plan.plan import Plan
from mpj.daemon.pmi import pmi_server, topology

if TYPE_CHECKING:
    from mpj.daemon.pmi.pmix_server import PmixServer

_PMI_1 = ("PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_SPAWNED")


class Rank(Protocol):
    """What is needed here of the shepherd's connection to a rank."""

    pid: int

    def answer(self, data: bytes) -> None: ...
    def on_stderr(self, data: bytes) -> None: ...
    def explained(self, event: m.Failing) -> m.Failing: ...


class _Detected(NamedTuple):
    """What is known of a section's MPI library before its ranks start."""

    open_mpi: bool
    needing_pmix: list[str] | None = None  # its libraries, if it cannot ask for PMIx itself
    hidden: bool = False  # they are a guess at what a wrapper will start


class Wireup:
    def __init__(
        self,
        plan: Plan,
        connections: Mapping[int, Rank],
        send: Callable[[m.Message], None],
        fail: Callable[[BaseException], None],
    ) -> None:
        self.plan = plan
        self.send = send
        self.fail = fail
        self.plans: list[Plan] = []  # by world
        self.running: dict[int, Plan] = {}  # by rank
        self._connections = connections
        self._values: dict[bytes, bytes] = {}
        self._servers: dict[str, pmi_server.PmiServer] = {}  # by world
        self._pmix: PmixServer | None = None
        self._detected: dict[tuple[int, int], _Detected] = {}  # by world and section
        self._fetches: list[m.Question] = []  # that came before any rank here had joined
        self._installation = cache(libraries.installation)
        self._tickets = itertools.count()
        self._asked: dict[int, Callable[[bytes | None], None]] = {}

    def detect_pmix(self, plan: Plan) -> None:
        """Start PMIx if a program is linked with Open MPI. Python ranks need no check: they ask when they load MPI."""
        for number in plan.programs:
            detected = _detect(plan, number)
            try:
                if detected.needing_pmix:
                    self._serve_pmix(detected.needing_pmix)
            except UserError:
                if plan.spec.mpi or not detected.hidden:
                    raise
                detected = _Detected(open_mpi=True)  # the wrapper may never start MPI
            self._detected[plan.number, number] = detected

    def add(self, plan: Plan) -> None:
        self.plans.append(plan)
        server = self._servers[plan.kvs_name] = pmi_server.PmiServer(plan.world, plan.start.node, self._values)
        server.preset(plan.spawned.values if plan.spawned else [])
        self.running |= dict.fromkeys(server.states, plan)
        if self._pmix:
            self._pmix.add(plan)

    def detected_variables(self, rank: int) -> dict[str, str | None]:
        plan = self.running[rank]
        is_open_mpi, found, hidden = self._detected[plan.number, plan.appnums[rank - plan.first]]
        place = plan.open_mpi_variables(rank - plan.first) if is_open_mpi else {}
        return {**place, **(self.pmix_variables(rank, found, hidden) if found else {})}

    def pmix_variables(self, rank: int, found: list[str], hidden: bool = False) -> dict[str, str | None]:
        plan, installation = self.running[rank], self._installation(tuple(found))
        variables = self._serve_pmix(found).variables(plan, rank, installation, guessed=hidden and not plan.spec.mpi)
        if libraries.are_open_mpi(found):
            variables |= plan.open_mpi_variables(rank - plan.first)
        # An MPICH with PMIx refuses to start if it is offered both. After a wrong --mpi, that is what we want.
        return variables if hidden or plan.spec.mpi == "openmpi" else dict.fromkeys(_PMI_1) | variables

    def state(self, rank: int) -> pmi_server.State:
        by_pmix = self._pmix.states.get(rank) if self._pmix else None
        return by_pmix or self._server(rank).states[rank]

    def rank_ended(self, rank: int, excused: bool) -> None:
        self._act(self._server(rank).rank_ended(rank, excused))
        del self.running[rank]

    def on_pmi(self, rank: int, data: bytes) -> None:
        if rank in self.running:
            self._act(self._server(rank).receive(rank, data))

    def failing(self, event: m.Failing) -> None:
        self.send(self._connections[event.rank].explained(event))

    def print_for(self, rank: int | None, text: bytes) -> None:
        if text and rank is not None:
            self._connections[rank].on_stderr(text)

    def ask(self, about: m.Query, then: Callable[[bytes | None], None]) -> None:
        if isinstance(about, m.Spawn) and (self.plan.copy or self.plan.spec.install):

            def moved(word: bytes) -> bytes:
                """The working copy and the job's environment have another path on each node."""
                if self.plan.spec.install and os.fsdecode(word) == self.plan.spec.python:
                    return b"python"
                return os.fsencode(self.plan.copy.outside(os.fsdecode(word))) if self.plan.copy else word

            apps = [replace(app, argv=list(map(moved, app.argv)), wdir=moved(app.wdir)) for app in about.apps]
            about = replace(about, apps=apps)
        self._asked[ticket := next(self._tickets)] = then
        self.send(m.Question(self.plan.start.node, ticket, about))

    def handle(self, message: m.Message) -> None:
        """Handle a message from the coordinator."""
        match message:
            case m.Values(pairs):
                self._values.update(pairs)
            case m.BarrierOut(name) if server := self._servers.get(name.partition(" ")[0]):
                self._act(server.barrier_out(name))
            case m.Answer(_, ticket, data):
                self._asked.pop(ticket)(data)
            case m.Question() if not self._pmix:
                self._fetches.append(message)
            case m.BarrierOut() | m.Gathered() | m.Question() if self._pmix:
                self._pmix.handle(message)

    def _server(self, rank: int) -> pmi_server.PmiServer:
        return self._servers[self.running[rank].kvs_name]

    def _serve_pmix(self, found: list[str]) -> "PmixServer":
        if not self._pmix:
            from mpj.daemon.pmi.pmix_server import PmixServer

            self._pmix = PmixServer(libraries.libpmix(found), self)
            for plan in self.plans:
                self._pmix.add(plan)
            while self._fetches:
                self._pmix.handle(self._fetches.pop())
        return self._pmix

    def _act(self, actions: Iterable[pmi_server.Action]) -> None:
        for action in actions:
            if isinstance(action, pmi_server.Reply):
                self._connections[action.rank].answer(action.data)
            elif isinstance(action, pmi_server.PendingQuery):
                self.ask(action.about, partial(self._reply, action))
            elif isinstance(action, m.Failing):
                self.failing(action)
            else:
                self.send(action)
                if isinstance(action, m.Joined):
                    self._offer_topology(action.rank)

    def _reply(self, asking: pmi_server.PendingQuery, data: bytes | None) -> None:
        self._act([asking.then(data)])

    def _offer_topology(self, rank: int) -> None:
        """Publish the hwloc topology for the world of `rank`, the first here to have loaded its MPI library."""
        plan = self.running[rank]
        path = os.path.join(plan.scratch, f"topology-{plan.number}.xml")
        if topology.write_for(self._connections[rank].pid, plan.env(plan.appnums[rank - plan.first]), path):
            self._server(rank).preset([(topology.PMI_KEY, path.encode())])


def _detect(plan: Plan, number: int) -> _Detected:
    program, env, spec = plan.programs[number], plan.env(number), plan.spec
    if spec.mpi == "mpich":
        return _Detected(open_mpi=False)
    found = [] if program.python else libraries.of_program(program, env, spec.sections[number].wdir)
    if libraries.need_pmix(found):
        return _Detected(libraries.are_open_mpi(found), found)
    if spec.mpi == "openmpi":
        return _Detected(True, libraries.nearest_open_mpi(plan.python(number), env), hidden=True)
    if found or not plan.expects_open_mpi(number):
        return _Detected(open_mpi=False)
    if not (program.python or program.wrapped) and (folder := open_mpi.nearest(plan.python(number), env)):
        # A server takes time to start, and many machines have an Open MPI in /usr/bin that the job does not use.
        alone = len(plan.world.ranks) == 1 and not plan.spawned
        worth_trying = folder not in open_mpi.SYSTEM_FOLDERS and not alone
        if spec.always_serve_pmix or (worth_trying and libraries.is_script(program)):
            return _Detected(True, libraries.of_open_mpi_in(folder, env), hidden=True)
    return _Detected(open_mpi=True)
