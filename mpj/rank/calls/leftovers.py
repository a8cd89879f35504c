"""After a failed call, keep what it left in `COMM_WORLD` from reaching the next one.

Messages that nobody received are dropped. A collective that only some ranks made cannot be undone: a small broadcast
returns on its root at once, and the other ranks would get that value from their next broadcast. But it can be found, by
making each such collective with known values.
"""

from __future__ import annotations

import array
import sys
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_MOST_ROOTS = 16
_MARK = 0x6D706A << 16  # a value that a program is unlikely to have sent


def clear() -> None:
    """Every rank must call this. It raises RuntimeError on those that find the collectives out of step."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not mpi.Is_initialized() or mpi.Is_finalized():
        return
    comm = mpi.COMM_WORLD
    roots = range(min(comm.size, _MOST_ROOTS))
    varying = partial(_scatter, method="Scatterv"), partial(_gather, method="Gatherv")
    rooted: list[Callable[[Any, int], bool]] = [_broadcast, _scatter, _gather, _reduce, *varying]
    results = [_passes(check, comm, root) for root in roots for check in rooted]
    results += [_passes(check, comm, 0) for check in (_scan, _reduce_objects)]
    comm.Alltoall(bytearray(comm.size), bytearray(comm.size))  # which follows all that any rank has sent to this one
    if not all(results):
        raise RuntimeError("the ranks' collectives are out of step")
    status, dropped = mpi.Status(), 0
    while comm.Iprobe(status=status):
        comm.Recv(bytearray(status.Get_count(mpi.BYTE)), status.source, status.tag)
        dropped += 1
    if dropped:
        messages = "1 message" if dropped == 1 else f"{dropped:,} messages"
        print(
            f"mpjrun: the call failed, so rank {comm.rank} dropped {messages} that it had not received", file=sys.stderr
        )


def _passes(check: Callable[[Any, int], bool], comm: Any, root: int) -> bool:
    """A leftover of another size is an error. The rank must go on all the same, since the others wait for it."""
    try:
        return check(comm, root)
    except Exception:
        return False


def _numbers(value: int, count: int = 1) -> array.array[int]:
    return array.array("q", [value] * count)


def _broadcast(comm: Any, root: int) -> bool:
    value = _numbers(_MARK if comm.rank == root else 0)
    comm.Bcast(value, root)
    return value[0] == _MARK


def _scatter(comm: Any, root: int, method: str = "Scatter") -> bool:
    value = _numbers(0)
    getattr(comm, method)(_numbers(_MARK, comm.size), value, root)
    return value[0] == _MARK


def _gather(comm: Any, root: int, method: str = "Gather") -> bool:
    values = _numbers(0, comm.size)
    getattr(comm, method)(_numbers(_MARK), values, root)
    return comm.rank != root or set(values) == {_MARK}


def _reduce(comm: Any, root: int) -> bool:
    total = _numbers(0)
    comm.Reduce(_numbers(_MARK), total, root=root)
    return bool(comm.rank != root or total[0] == _MARK * comm.size)


def _scan(comm: Any, _: int) -> bool:
    total = _numbers(0)
    comm.Scan(_numbers(_MARK), total)
    return bool(total[0] == _MARK * (comm.rank + 1))


def _reduce_objects(comm: Any, _: int) -> bool:
    """mpi4py reduces objects on a communicator of its own."""
    return bool(comm.allreduce(_MARK) == _MARK * comm.size)
