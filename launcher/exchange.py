"""The job-wide half of PMI, with no I/O: barriers between nodes, the keys they publish, and service names."""

from collections.abc import Container
from dataclasses import dataclass

from mpj.core import messages as m

Sends = list[tuple[int, m.Message]]  # to which node, what


@dataclass
class _Barrier:
    members: Container[int]
    nodes: set[int]
    missing: set[int]


class Exchange:
    def __init__(self, node_of_rank: list[int]) -> None:
        self._node_of_rank = node_of_rank
        self._pairs: list[tuple[bytes, bytes]] = []
        self._known = dict.fromkeys(node_of_rank, 0)  # how many of the pairs each node has been sent
        self._barriers: dict[str, _Barrier] = {}
        self.joined = False
        self._ports: dict[bytes, bytes] = {}

    def put(self, values: m.Values) -> None:
        self._pairs += values.pairs

    def enter(self, node: int, news: m.BarrierIn) -> Sends:
        if not (barrier := self._barriers.get(news.name)):
            members = range(len(self._node_of_rank)) if news.members is None else set(news.members)
            nodes = set(self._known) if news.members is None else {self._node_of_rank[rank] for rank in members}
            barrier = self._barriers[news.name] = _Barrier(members, nodes, set(nodes))
        if news.complete:
            barrier.missing.discard(node)
        if barrier.missing:
            return []
        del self._barriers[news.name]
        sends: Sends = []
        for member in barrier.nodes:
            sends += [(member, batch) for batch in m.in_batches(self._pairs[self._known[member] :])]
            sends.append((member, m.BarrierOut(news.name)))
            self._known[member] = len(self._pairs)
        return sends

    def awaits(self, ended: m.Exited) -> bool:
        """Whether others wait, in MPI_Init or a barrier, for a rank that has ended."""
        if self.joined and ended.mpi == "unused":
            return True
        return any(ended.rank in barrier.members for barrier in self._barriers.values())

    def answer(self, request: m.NameRequest) -> m.NameAnswer:
        port = self._ports.get(request.service)
        if request.verb == "publish":
            self._ports.setdefault(request.service, request.port)
            port = b"" if port is None else None
        elif request.verb == "unpublish" and port is not None:
            del self._ports[request.service]
            port = b""
        return m.NameAnswer(request.rank, request.verb, port)
