"""A communicator's collective operations. Each on buffers is written once, in its non-blocking form."""

from __future__ import annotations

import operator

from .. import waiting
from . import buffers
from .base import error, real
from .buffers import Region, is_in_place
from .collective_rounds import Meeting, enter
from .operations import Buffers, Objects
from .requests import Prequest, Request, persistent, request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, List

    from .groups import Seat

    Divide = Callable[[Any, bool, int], List[Region]]  # a specification into a region for each rank

_SUM = real.SUM


def _forms(immediate: Callable[..., Request]) -> tuple[Callable[..., None], Callable[..., Prequest]]:
    """The blocking and the persistent call."""

    def blocking(*args: Any, **kwargs: Any) -> None:
        immediate(*args, **kwargs).Wait()

    def init(*args: Any, info: object = None, **kwargs: Any) -> Prequest:
        plain = [arg for arg in args if not isinstance(arg, real.Info)]
        return persistent(lambda: immediate(*plain, **kwargs))

    return blocking, init


def _is_root(seat: Seat, root: int) -> bool:
    if not 0 <= operator.index(root) < seat.team.size:
        raise error("ROOT")
    return seat.place == root


def _met(meeting: Meeting) -> Meeting:
    waiting.wait(meeting)
    return meeting


def _filling(meeting: Meeting, regions: list[Region], pick: Callable[[Any], bytes] = lambda data: data) -> Request:
    """When it is done, each region gets what the rank in that place gave."""

    def land() -> None:
        for place, region in enumerate(regions):
            region.fill(pick(meeting.table[place]))

    return request(meeting, land)


def _gather(seat: Seat, name: str, divide: Divide, sendbuf: Any, recvbuf: Any, root: int | None) -> Request:
    takes = root is None or _is_root(seat, root)
    regions = divide(recvbuf, True, seat.team.size) if takes else []
    own = regions[seat.place] if takes and is_in_place(sendbuf) else buffers.simple(sendbuf, False)
    return _filling(enter(seat, name, own.read(), root, "all" if root is None else "root"), regions)


def _scatter(seat: Seat, name: str, divide: Divide, sendbuf: Any, recvbuf: Any, root: int) -> Request:
    gives = _is_root(seat, root)
    parts = [region.read() for region in divide(sendbuf, False, seat.team.size)] if gives else None
    own = None if gives and is_in_place(recvbuf) else buffers.simple(recvbuf, True)
    meeting = enter(seat, name, parts, root, "each")
    return request(meeting, lambda: own.fill(meeting.table[root][seat.place]) if own else None)


def _alltoall(seat: Seat, name: str, divide: Divide, sendbuf: Any, recvbuf: Any) -> Request:
    regions = divide(recvbuf, True, seat.team.size)
    sent = regions if is_in_place(sendbuf) else divide(sendbuf, False, seat.team.size)
    meeting = enter(seat, name, [region.read() for region in sent], to="each")
    return _filling(meeting, regions, operator.itemgetter(seat.place))


def _operand(sendbuf: Any, result: Region | None, count: int | None = None, blocks: int = 1) -> Region:
    """`count` is how many items are reduced, if the result is only a part of them."""
    if result and is_in_place(sendbuf):
        return result if count is None else result.part(0, count)
    own = buffers.simple(sendbuf, False, blocks)
    if result and own.count != (expected := result.count if count is None else count):
        raise ValueError(f"mismatch in send count {own.count} and receive count {expected}")
    if result and own.layout.original != result.layout.original:
        raise ValueError("mismatch in send and receive MPI datatypes")
    return own


def _reduce(
    seat: Seat, name: str, own: Region, op: Any, result: Region | None, root: int | None = None, first: int = 0
) -> Request:
    """`result` gets the total, from its item `first` on."""
    reducer = Buffers(op, own.layout)
    reducer.check()
    meeting = enter(seat, name, own.read(), root, "all" if root is None else "root", reducer.condense)

    def land() -> None:
        if result:
            total = memoryview(meeting.conclude(reducer.total))
            if len(total) != own.nbytes:
                raise error("TRUNCATE")
            result.fill(total[first * own.layout.size :][: result.nbytes])

    return request(meeting, land)


def _scan(seat: Seat, name: str, sendbuf: Any, recvbuf: Any, op: Any, last: int) -> Request:
    result = buffers.simple(recvbuf, True)
    reducer = Buffers(op, result.layout)
    reducer.check()
    meeting = enter(seat, name, _operand(sendbuf, result).read())
    return request(meeting, lambda: result.fill(meeting.conclude(reducer.prefixes)[last]) if last >= 0 else None)


def _items(seat: Seat, objects: Any) -> list[bytes]:
    items = [None] * seat.team.size if objects is None else list(objects)
    if len(items) != seat.team.size:
        raise ValueError(f"expecting {seat.team.size} items, got {len(items)}")
    return [real.pickle.dumps(item) for item in items]


def _loaded(meeting: Meeting) -> list[Any]:
    return [real.pickle.loads(meeting.table[place]) for place in range(len(meeting.table))]


class Collectives:
    def _seat(self) -> Seat:
        raise NotImplementedError

    def Ibarrier(self) -> Request:
        return request(enter(self._seat(), "Barrier", None))

    def Ibcast(self, buf: Any, root: int = 0) -> Request:
        seat = self._seat()
        if _is_root(seat, root):
            return request(enter(seat, "Bcast", buffers.simple(buf, False).read(), root))
        region = buffers.simple(buf, True)
        meeting = enter(seat, "Bcast", None, root)
        return request(meeting, lambda: region.fill(meeting.table[root]))

    def Igather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return _gather(self._seat(), "Gather", buffers.blocks, sendbuf, recvbuf, root)

    def Igatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return _gather(self._seat(), "Gatherv", buffers.vector, sendbuf, recvbuf, root)

    def Iallgather(self, sendbuf: Any, recvbuf: Any) -> Request:
        return _gather(self._seat(), "Allgather", buffers.blocks, sendbuf, recvbuf, None)

    def Iallgatherv(self, sendbuf: Any, recvbuf: Any) -> Request:
        return _gather(self._seat(), "Allgatherv", buffers.vector, sendbuf, recvbuf, None)

    def Iscatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return _scatter(self._seat(), "Scatter", buffers.blocks, sendbuf, recvbuf, root)

    def Iscatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return _scatter(self._seat(), "Scatterv", buffers.vector, sendbuf, recvbuf, root)

    def Ialltoall(self, sendbuf: Any, recvbuf: Any) -> Request:
        return _alltoall(self._seat(), "Alltoall", buffers.blocks, sendbuf, recvbuf)

    def Ialltoallv(self, sendbuf: Any, recvbuf: Any) -> Request:
        return _alltoall(self._seat(), "Alltoallv", buffers.vector, sendbuf, recvbuf)

    def Ialltoallw(self, sendbuf: Any, recvbuf: Any) -> Request:
        return _alltoall(self._seat(), "Alltoallw", buffers.typed_vector, sendbuf, recvbuf)

    def Ireduce(self, sendbuf: Any, recvbuf: Any, op: Any = _SUM, root: int = 0) -> Request:
        seat = self._seat()
        result = buffers.simple(recvbuf, True) if _is_root(seat, root) else None
        return _reduce(seat, "Reduce", _operand(sendbuf, result), op, result, root)

    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: Any = _SUM) -> Request:
        result = buffers.simple(recvbuf, True)
        return _reduce(self._seat(), "Allreduce", _operand(sendbuf, result), op, result)

    def Ireduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Any = _SUM) -> Request:
        seat = self._seat()
        size = seat.team.size
        result = buffers.simple(recvbuf, True, size if is_in_place(sendbuf) else 1)
        own = _operand(sendbuf, result, blocks=size).part(0, result.count * size)
        return _reduce(seat, "Reduce_scatter_block", own, op, result, first=result.count * seat.place)

    def Ireduce_scatter(self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: Any = _SUM) -> Request:
        seat = self._seat()
        result = buffers.simple(recvbuf, True)
        counts = buffers.integers(self.allgather(result.count) if recvcounts is None else recvcounts, seat.team.size)
        if result.count != (expected := sum(counts) if is_in_place(sendbuf) else counts[seat.place]):
            raise ValueError(f"mismatch in receive count {result.count} and the expected {expected}")
        own, part = _operand(sendbuf, result, sum(counts)), result.part(0, counts[seat.place])
        return _reduce(seat, "Reduce_scatter", own, op, part, first=sum(counts[: seat.place]))

    def Iscan(self, sendbuf: Any, recvbuf: Any, op: Any = _SUM) -> Request:
        seat = self._seat()
        return _scan(seat, "Scan", sendbuf, recvbuf, op, seat.place)

    def Iexscan(self, sendbuf: Any, recvbuf: Any, op: Any = _SUM) -> Request:
        seat = self._seat()
        return _scan(seat, "Exscan", sendbuf, recvbuf, op, seat.place - 1)

    Barrier, Barrier_init = _forms(Ibarrier)
    Bcast, Bcast_init = _forms(Ibcast)
    Gather, Gather_init = _forms(Igather)
    Gatherv, Gatherv_init = _forms(Igatherv)
    Allgather, Allgather_init = _forms(Iallgather)
    Allgatherv, Allgatherv_init = _forms(Iallgatherv)
    Scatter, Scatter_init = _forms(Iscatter)
    Scatterv, Scatterv_init = _forms(Iscatterv)
    Alltoall, Alltoall_init = _forms(Ialltoall)
    Alltoallv, Alltoallv_init = _forms(Ialltoallv)
    Alltoallw, Alltoallw_init = _forms(Ialltoallw)
    Reduce, Reduce_init = _forms(Ireduce)
    Allreduce, Allreduce_init = _forms(Iallreduce)
    Reduce_scatter_block, Reduce_scatter_block_init = _forms(Ireduce_scatter_block)
    Reduce_scatter, Reduce_scatter_init = _forms(Ireduce_scatter)
    Scan, Scan_init = _forms(Iscan)
    Exscan, Exscan_init = _forms(Iexscan)
    barrier = Barrier

    def bcast(self, obj: object, root: int = 0) -> Any:
        seat = self._seat()
        data = real.pickle.dumps(obj) if _is_root(seat, root) else None
        return real.pickle.loads(_met(enter(seat, "bcast", data, root)).table[root])

    def gather(self, sendobj: object, root: int = 0) -> list[Any] | None:
        takes = _is_root(seat := self._seat(), root)
        meeting = _met(enter(seat, "gather", real.pickle.dumps(sendobj), root, "root"))
        return _loaded(meeting) if takes else None

    def allgather(self, sendobj: object) -> list[Any]:
        return _loaded(_met(enter(self._seat(), "allgather", real.pickle.dumps(sendobj))))

    def scatter(self, sendobj: Any, root: int = 0) -> Any:
        seat = self._seat()
        parts = _items(seat, sendobj) if _is_root(seat, root) else None
        return real.pickle.loads(_met(enter(seat, "scatter", parts, root, "each")).table[root][seat.place])

    def alltoall(self, sendobj: Any) -> list[Any]:
        seat = self._seat()
        table = _met(enter(seat, "alltoall", _items(seat, sendobj), to="each")).table
        return [real.pickle.loads(table[giver][seat.place]) for giver in range(seat.team.size)]

    def reduce(self, sendobj: object, op: Any = _SUM, root: int = 0) -> Any:
        takes, reducer = _is_root(seat := self._seat(), root), Objects(op)
        meeting = _met(enter(seat, "reduce", real.pickle.dumps(sendobj), root, "root", reducer.condense))
        return real.pickle.loads(reducer.total(meeting.table)) if takes else None

    def allreduce(self, sendobj: object, op: Any = _SUM) -> Any:
        reducer = Objects(op)
        meeting = _met(enter(self._seat(), "allreduce", real.pickle.dumps(sendobj), condense=reducer.condense))
        return real.pickle.loads(meeting.conclude(reducer.total))

    def scan(self, sendobj: object, op: Any = _SUM) -> Any:
        meeting = _met(enter(seat := self._seat(), "scan", real.pickle.dumps(sendobj)))
        return real.pickle.loads(meeting.conclude(Objects(op).prefixes)[seat.place])

    def exscan(self, sendobj: object, op: Any = _SUM) -> Any:
        meeting = _met(enter(seat := self._seat(), "exscan", real.pickle.dumps(sendobj)))
        return real.pickle.loads(meeting.conclude(Objects(op).prefixes)[seat.place - 1]) if seat.place else None
