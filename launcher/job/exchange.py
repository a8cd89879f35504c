"""The job-wide half of PMI and PMIx, with no I/O: barriers between nodes, what they carry, and service names."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection

from msgspec import Struct

from mpj.core import messages as m

Sends = list[tuple[int, m.Message]]  # to which node, what


class _Barrier(Struct):
    members: Collection[int]
    nodes: set[int]
    missing: set[int]


class Exchange:
    def __init__(self, node_of_rank: list[int]) -> None:
        """`node_of_rank` grows as ranks are spawned."""
        self._node_of_rank = node_of_rank
        self._size = len(node_of_rank)
        self._nodes = set(node_of_rank)
        self._pairs: list[tuple[bytes, bytes]] = []
        self._known: Counter[int] = Counter()  # how many of the pairs each node has been sent
        self._barriers: dict[str, _Barrier] = {}
        self._gathered: dict[str, dict[int, bytes]] = defaultdict(dict)
        self._excused: set[int] = set()
        self._serials = itertools.count(1)
        self.joined = False  # a rank of the first world has called MPI_Init
        self._ports: dict[bytes, m.NameRequest] = {}
        self._lookups: dict[bytes, list[m.Question]] = defaultdict(list)

    def put(self, values: m.Values) -> None:
        self._pairs += values.pairs

    def gather(self, node: int, piece: m.Gathered) -> None:
        pieces = self._gathered[piece.name]
        pieces[node] = pieces.get(node, b"") + piece.data

    def enter(self, node: int, event: m.BarrierIn) -> Sends:
        """Note a node's arrival at a barrier. If it was the last, return the messages that release every member."""
        if not (barrier := self._barriers.get(event.name)):
            members = range(self._size) if event.members is None else set(event.members)
            nodes = self._nodes if event.members is None else {self._node_of_rank[rank] for rank in members}
            barrier = self._barriers[event.name] = _Barrier(members, nodes, set(nodes))
        if event.complete:
            barrier.missing.discard(node)
        return self._release(event.name)

    def excuse(self, rank: int) -> Sends:
        """From now on no barrier waits for this rank, which has ended."""
        self._excused.add(rank)
        return [send for name in list(self._barriers) for send in self._release(name)]

    def _release(self, name: str) -> Sends:
        barrier = self._barriers[name]
        if self._excused:  # a node that has no other member will never enter the barrier
            present = {self._node_of_rank[rank] for rank in barrier.members if rank not in self._excused}
            barrier.nodes, barrier.missing = barrier.nodes & present, barrier.missing & present
        if barrier.missing:
            return []
        del self._barriers[name]
        pieces = m.in_pieces(name, b"".join(self._gathered.pop(name, {}).values()))
        out = m.BarrierOut(name, next(self._serials))
        sends: Sends = []
        for member in barrier.nodes:
            messages: list[m.Message] = [*m.in_batches(self._pairs[self._known[member] :]), *pieces, out]
            sends += [(member, message) for message in messages]
            self._known[member] = len(self._pairs)
        return sends

    def awaits(self, ended: m.Exited) -> bool:
        """Whether others wait, in MPI_Init, MPI_Comm_spawn or a barrier, for a rank that has ended."""
        if ended.mpi == "unused" and (self.joined or ended.rank >= self._size):
            return True
        return not ended.excused and any(ended.rank in barrier.members for barrier in self._barriers.values())

    def answer(self, question: m.Question) -> list[m.Answer]:
        """Publish, unpublish or look up a service name. A publish also answers the lookups that wait for it."""
        about = question.about
        assert isinstance(about, m.NameRequest)
        known, data, waiting = self._ports.get(about.service), None, []
        if about.verb == "publish" and not known:
            self._ports[about.service], data = about, b""
            waiting = self._lookups.pop(about.service, [])
        elif about.verb == "lookup" and about.wait and not known:
            self._lookups[about.service].append(question)
            return []
        elif about.verb != "publish" and known:
            data = known.port if about.verb == "lookup" else b""
            if about.verb == "unpublish" or known.once:
                del self._ports[about.service]
        later = [answer for lookup in waiting for answer in self.answer(lookup)]
        return [m.Answer(question.node, question.ticket, data), *later]
