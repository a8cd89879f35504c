"""The job engine, with no I/O: the nodes' messages and the time go in, and messages for the nodes come out.

It starts the ranks once every node is ready, runs the barriers of `exchange.py`, and tells `state.py` how ranks and
nodes end. All else belongs to the features, which it knows only as a list.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol

from mpj.core import messages as m
from mpj.core.errors import UserError
from mpj.core.spec import JobSpec
from mpj.launcher.job.exchange import Exchange, Sends
from mpj.launcher.job.feature import Feature
from mpj.launcher.job.state import Failure, JobState, Phase


class NodeTable(Protocol):
    """Nodes are numbered from 0. The lists grow when ranks are spawned."""

    names: list[str]
    ranks: list[list[int]]
    of_rank: list[int]

    def send(self, node: int, message: m.Message) -> None: ...
    def locate(self, node: int, text: str) -> str: ...


class JobEngine:
    def __init__(self, spec: JobSpec, nodes: NodeTable, began: float) -> None:
        self.state = JobState(spec, len(nodes.names), began)
        self.features: Sequence[Feature] = ()
        self.busy = set(range(len(nodes.names)))  # the nodes that are neither done nor lost
        self._size = spec.size
        self._nodes = nodes
        self._exchange = Exchange(nodes.of_rank)
        self._unready = set(self.busy)
        self._env: dict[str, str] = {}  # what the nodes have said that every rank must be given

    @property
    def is_over(self) -> bool:
        return not self.busy or self.state.phase is Phase.ABANDONED

    def advance(self, now: float) -> None:
        """Let the state act on the time, and send out its orders. Call it after any change, and at its deadline."""
        self.state.tick(now)
        for order in self.state.take_orders():
            self.broadcast(order)

    def broadcast(self, message: m.Message) -> None:
        for node in self.busy:
            self._nodes.send(node, message)

    def receive(self, node: int, message: m.Message, now: float) -> None:
        if any(feature.on_message(node, message) for feature in self.features):
            return
        state = self.state
        match message:
            case m.Ready(_, env):
                self._on_ready(node, env, now)
            case m.Refused(text, status) if state.started or not state.failures:
                state.end(Failure(status, self._nodes.locate(node, text), host=self._nodes.names[node]), now)
            case m.Failing():
                state.rank_failing(message, now)
            case m.Exited():
                self._on_exit(message, now)
            case m.Debugging(at_prompt):
                state.debugging(at_prompt, now)
            case m.Stuck():
                state.ranks_stuck(message, now)
            case m.Done():
                self.busy.remove(node)
                state.ranks_gone(self._nodes.ranks[node], now)
            case _:
                self._exchange_message(node, message, now)

    def node_lost(self, node: int, why: str, own_pause: float, now: float) -> None:
        self.busy.remove(node)
        self.state.node_lost(self._nodes.names[node], self._nodes.ranks[node], why, own_pause, now)

    def admit(self, ranks: range) -> None:
        """Count these ranks as running. Raises UserError if a feature cannot have them."""
        for feature in self.features:
            feature.before_ranks(ranks)
        self.state.running.update(ranks)

    def _on_ready(self, node: int, env: dict[str, str], now: float) -> None:
        self._env |= env
        self._unready.remove(node)
        if self._unready or self.state.failures:
            return
        try:
            self.admit(range(self._size))
        except UserError as error:
            self.state.end(Failure(error.status, error.message), now)
        self.state.start(self._env)

    def _on_exit(self, event: m.Exited, now: float) -> None:
        self.state.rank_exited(event, now)
        if event.excused:
            self._send(self._exchange.excuse(event.rank))
        self._check_barriers([event], now)

    def _exchange_message(self, node: int, message: m.Message, now: float) -> None:
        """The job-wide half of PMI and PMIx."""
        match message:
            case m.Values():
                self._exchange.put(message)
            case m.Gathered():
                self._exchange.gather(node, message)
            case m.BarrierIn():
                self._send(self._exchange.enter(node, message))
                self._check_barriers(self.state.exits.values(), now)
            case m.Joined(rank) if rank < self._size:
                self._exchange.joined = True
                self._check_barriers(self.state.exits.values(), now)
            case m.Question(_, _, m.Fetch(rank)):
                self._nodes.send(self._nodes.of_rank[rank], message)
            case m.Question():
                self._send([(answer.node, answer) for answer in self._exchange.answer(message)])
            case m.Answer(asker):
                self._nodes.send(asker, message)

    def _check_barriers(self, ended: Iterable[m.Exited], now: float) -> None:
        if self.state.phase is Phase.RUNNING:
            for event in filter(self._exchange.awaits, ended):
                self.state.rank_missed_barrier(event.rank, now)

    def _send(self, sends: Sends) -> None:
        for node, message in sends:
            self._nodes.send(node, message)
