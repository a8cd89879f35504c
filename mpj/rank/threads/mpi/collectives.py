"""A communicator's collectives. Those on buffers are written as non-blocking calls, and the other forms derived."""

from __future__ import annotations

import operator

from .. import waiting
from . import buffers
from .base import error, real
from .buffers import Region, is_in_place
from .collective_rounds import Round, enter
from .operations import BufferReducer, ObjectReducer
from .requests import Prequest, Request, persistent, request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, List

    from .groups import CommState

    Divide = Callable[[Any, bool, int], List[Region]]  # a specification into a region for each rank

_SUM = real.SUM


def _forms(immediate: Callable[..., Request]) -> tuple[Callable[..., None], Callable[..., Prequest]]:
    """Derive a collective's blocking and persistent calls from its non-blocking one."""

    def blocking(*args: Any, **kwargs: Any) -> None:
        immediate(*args, **kwargs).Wait()

    def init(*args: Any, info: object = None, **kwargs: Any) -> Prequest:
        plain = [arg for arg in args if not isinstance(arg, real.Info)]
        return persistent(lambda: immediate(*plain, **kwargs))

    return blocking, init


def _is_root(state: CommState, root: int) -> bool:
    if not 0 <= operator.index(root) < state.context.size:
        raise error("ROOT")
    return state.comm_rank == root


def _wait(pending: Round) -> Round:
    waiting.wait(pending)
    return pending


def _fill_when_done(pending: Round, regions: list[Region], pick: Callable[[Any], bytes] = lambda data: data) -> Request:
    """A request that, on completion, fills each region with the contribution of the corresponding rank."""

    def store() -> None:
        for comm_rank, region in enumerate(regions):
            region.fill(pick(pending.table[comm_rank]))

    return request(pending, store)


def _gather(state: CommState, name: str, divide: Divide, sendbuf: Any, recvbuf: Any, root: int | None) -> Request:
    takes = root is None or _is_root(state, root)
    regions = divide(recvbuf, True, state.context.size) if takes else []
    own = regions[state.comm_rank] if takes and is_in_place(sendbuf) else buffers.simple(sendbuf, False)
    return _fill_when_done(enter(state, name, own.read(), root, "all" if root is None else "root"), regions)


def _scatter(state: CommState, name: str, divide: Divide, sendbuf: Any, recvbuf: Any, root: int) -> Request:
    gives = _is_root(state, root)
    parts = [region.read() for region in divide(sendbuf, False, state.context.size)] if gives else None
    own = None if gives and is_in_place(recvbuf) else buffers.simple(recvbuf, True)
    pending = enter(state, name, parts, root, "each")
    return request(pending, lambda: own.fill(pending.table[root][state.comm_rank]) if own else None)


def _alltoall(state: CommState, name: str, divide: Divide, sendbuf: Any, recvbuf: Any) -> Request:
    regions = divide(recvbuf, True, state.context.size)
    sent = regions if is_in_place(sendbuf) else divide(sendbuf, False, state.context.size)
    pending = enter(state, name, [region.read() for region in sent], to="each")
    return _fill_when_done(pending, regions, operator.itemgetter(state.comm_rank))


def _operand(sendbuf: Any, result: Region | None, count: int | None = None, blocks: int = 1) -> Region:
    """The region that this rank contributes to a reduction. `count` is its length, if the result is only a part."""
    if result and is_in_place(sendbuf):
        return result if count is None else result.part(0, count)
    own = buffers.simple(sendbuf, False, blocks)
    if result and own.count != (expected := result.count if count is None else count):
        raise ValueError(f"mismatch in send count {own.count} and receive count {expected}")
    if result and own.layout.original != result.layout.original:
        raise ValueError("mismatch in send and receive MPI datatypes")
    return own


def _reduce(
    state: CommState, name: str, own: Region, op: Any, result: Region | None, root: int | None = None, first: int = 0
) -> Request:
    """Start a reduction of `own`. `result` gets the reduced items from index `first` on."""
    reducer = BufferReducer(op, own.layout)
    reducer.check()
    pending = enter(state, name, own.read(), root, "all" if root is None else "root", reducer.pre_reduce)

    def store() -> None:
        if result:
            total = memoryview(pending.compute_once(reducer.total))
            if len(total) != own.nbytes:
                raise error("TRUNCATE")
            result.fill(total[first * own.layout.size :][: result.nbytes])

    return request(pending, store)


def _scan(state: CommState, name: str, sendbuf: Any, recvbuf: Any, op: Any, last: int) -> Request:
    result = buffers.simple(recvbuf, True)
    reducer = BufferReducer(op, result.layout)
    reducer.check()
    pending = enter(state, name, _operand(sendbuf, result).read())
    return request(pending, lambda: result.fill(pending.compute_once(reducer.prefixes)[last]) if last >= 0 else None)


def _items(state: CommState, objects: Any) -> list[bytes]:
    items = [None] * state.context.size if objects is None else list(objects)
    if len(items) != state.context.size:
        raise ValueError(f"expecting {state.context.size} items, got {len(items)}")
    return [real.pickle.dumps(item) for item in items]


def _loaded(pending: Round) -> list[Any]:
    return [real.pickle.loads(pending.table[comm_rank]) for comm_rank in range(len(pending.table))]


class Collectives:
    _deref: Callable[[], CommState]  # Comm defines it

    def Ibarrier(self) -> Request:
        return request(enter(self._deref(), "Barrier", None))

    def Ibcast(self, buf: Any, root: int = 0) -> Request:
        state = self._deref()
        if _is_root(state, root):
            return request(enter(state, "Bcast", buffers.simple(buf, False).read(), root))
        region = buffers.simple(buf, True)
        pending = enter(state, "Bcast", None, root)
        return request(pending, lambda: region.fill(pending.table[root]))

    def Igather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return _gather(self._deref(), "Gather", buffers.blocks, sendbuf, recvbuf, root)

    def Igatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return _gather(self._deref(), "Gatherv", buffers.vector, sendbuf, recvbuf, root)

    def Iallgather(self, sendbuf: Any, recvbuf: Any) -> Request:
        return _gather(self._deref(), "Allgather", buffers.blocks, sendbuf, recvbuf, None)

    def Iallgatherv(self, sendbuf: Any, recvbuf: Any) -> Request:
        return _gather(self._deref(), "Allgatherv", buffers.vector, sendbuf, recvbuf, None)

    def Iscatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return _scatter(self._deref(), "Scatter", buffers.blocks, sendbuf, recvbuf, root)

    def Iscatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return _scatter(self._deref(), "Scatterv", buffers.vector, sendbuf, recvbuf, root)

    def Ialltoall(self, sendbuf: Any, recvbuf: Any) -> Request:
        return _alltoall(self._deref(), "Alltoall", buffers.blocks, sendbuf, recvbuf)

    def Ialltoallv(self, sendbuf: Any, recvbuf: Any) -> Request:
        return _alltoall(self._deref(), "Alltoallv", buffers.vector, sendbuf, recvbuf)

    def Ialltoallw(self, sendbuf: Any, recvbuf: Any) -> Request:
        return _alltoall(self._deref(), "Alltoallw", buffers.typed_vector, sendbuf, recvbuf)

    def Ireduce(self, sendbuf: Any, recvbuf: Any, op: Any = _SUM, root: int = 0) -> Request:
        state = self._deref()
        result = buffers.simple(recvbuf, True) if _is_root(state, root) else None
        return _reduce(state, "Reduce", _operand(sendbuf, result), op, result, root)

    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: Any = _SUM) -> Request:
        result = buffers.simple(recvbuf, True)
        return _reduce(self._deref(), "Allreduce", _operand(sendbuf, result), op, result)

    def Ireduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Any = _SUM) -> Request:
        state = self._deref()
        size = state.context.size
        result = buffers.simple(recvbuf, True, size if is_in_place(sendbuf) else 1)
        own = _operand(sendbuf, result, blocks=size).part(0, result.count * size)
        return _reduce(state, "Reduce_scatter_block", own, op, result, first=result.count * state.comm_rank)

    def Ireduce_scatter(self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: Any = _SUM) -> Request:
        state = self._deref()
        result = buffers.simple(recvbuf, True)
        counts = self.allgather(result.count) if recvcounts is None else recvcounts
        counts = buffers.integers(counts, state.context.size)
        if result.count != (expected := sum(counts) if is_in_place(sendbuf) else counts[state.comm_rank]):
            raise ValueError(f"mismatch in receive count {result.count} and the expected {expected}")
        own, part = _operand(sendbuf, result, sum(counts)), result.part(0, counts[state.comm_rank])
        return _reduce(state, "Reduce_scatter", own, op, part, first=sum(counts[: state.comm_rank]))

    def Iscan(self, sendbuf: Any, recvbuf: Any, op: Any = _SUM) -> Request:
        state = self._deref()
        return _scan(state, "Scan", sendbuf, recvbuf, op, state.comm_rank)

    def Iexscan(self, sendbuf: Any, recvbuf: Any, op: Any = _SUM) -> Request:
        state = self._deref()
        return _scan(state, "Exscan", sendbuf, recvbuf, op, state.comm_rank - 1)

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
        state = self._deref()
        data = real.pickle.dumps(obj) if _is_root(state, root) else None
        return real.pickle.loads(_wait(enter(state, "bcast", data, root)).table[root])

    def gather(self, sendobj: object, root: int = 0) -> list[Any] | None:
        takes = _is_root(state := self._deref(), root)
        pending = _wait(enter(state, "gather", real.pickle.dumps(sendobj), root, "root"))
        return _loaded(pending) if takes else None

    def allgather(self, sendobj: object) -> list[Any]:
        return _loaded(_wait(enter(self._deref(), "allgather", real.pickle.dumps(sendobj))))

    def scatter(self, sendobj: Any, root: int = 0) -> Any:
        state = self._deref()
        parts = _items(state, sendobj) if _is_root(state, root) else None
        return real.pickle.loads(_wait(enter(state, "scatter", parts, root, "each")).table[root][state.comm_rank])

    def alltoall(self, sendobj: Any) -> list[Any]:
        state = self._deref()
        table = _wait(enter(state, "alltoall", _items(state, sendobj), to="each")).table
        return [real.pickle.loads(table[sender][state.comm_rank]) for sender in range(state.context.size)]

    def reduce(self, sendobj: object, op: Any = _SUM, root: int = 0) -> Any:
        takes, reducer = _is_root(state := self._deref(), root), ObjectReducer(op)
        pending = _wait(enter(state, "reduce", real.pickle.dumps(sendobj), root, "root", reducer.pre_reduce))
        return real.pickle.loads(reducer.total(pending.table)) if takes else None

    def allreduce(self, sendobj: object, op: Any = _SUM) -> Any:
        reducer = ObjectReducer(op)
        pending = _wait(enter(self._deref(), "allreduce", real.pickle.dumps(sendobj), pre_reduce=reducer.pre_reduce))
        return real.pickle.loads(pending.compute_once(reducer.total))

    def scan(self, sendobj: object, op: Any = _SUM) -> Any:
        pending = _wait(enter(state := self._deref(), "scan", real.pickle.dumps(sendobj)))
        return real.pickle.loads(pending.compute_once(ObjectReducer(op).prefixes)[state.comm_rank])

    def exscan(self, sendobj: object, op: Any = _SUM) -> Any:
        pending = _wait(enter(state := self._deref(), "exscan", real.pickle.dumps(sendobj)))
        last = state.comm_rank - 1
        return real.pickle.loads(pending.compute_once(ObjectReducer(op).prefixes)[last]) if last >= 0 else None
