"""MPI.Op, and reducing with it. Users' operations are kept here, since mpi4py has room for only 32 in a process."""

from __future__ import annotations

from . import buffers
from .base import error, real
from .buffers import Layout, Region

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .collective_rounds import Table


class _OpType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, real.Op)


class Op(real.Op, metaclass=_OpType):  # type: ignore[misc]
    @staticmethod
    def Create(function: Callable[..., Any], commute: bool = False) -> Any:
        op = _UserOp()
        op.function, op.commute = function, bool(commute)
        return op

    def __new__(cls, op: Any = None) -> Any:
        if isinstance(op, _UserOp) and op.function:
            return cls.Create(op.function, op.commute)
        return real.Op(op)


class _UserOp(real.Op):  # type: ignore[misc]
    function: Callable[..., Any] | None = None
    commute = False
    is_predefined = False

    def __call__(self, x: object, y: object) -> Any:
        if not self.function:
            raise ValueError("cannot call a freed operation")
        return self.function(x, y, None)

    def __bool__(self) -> bool:
        return bool(self.function)

    def __eq__(self, other: object) -> bool:
        return self.function is getattr(other, "function", None) and bool(self) == bool(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> Any:
        return Op.Create, (self.function, self.commute)

    def Free(self) -> None:
        self.function = None

    free = Free

    def Is_commutative(self) -> bool:
        return self.commute

    is_commutative = property(Is_commutative)

    def Reduce_local(self, inbuf: Any, inoutbuf: Any) -> None:
        lower = buffers.simple(inbuf, False)
        BufferReducer(self, lower.layout).apply(lower, buffers.simple(inoutbuf, True))


class Reducer:
    """Reduces values that are held as bytes. A subclass decodes (`open`), combines and encodes (`close`) them."""

    commutes = False

    def open(self, data: bytes) -> Any:
        raise NotImplementedError

    def combine(self, lower: Any, higher: Any) -> Any:
        raise NotImplementedError

    def close(self, value: Any) -> bytes:
        raise NotImplementedError

    def total(self, table: Table) -> bytes:
        first, *rest = (table[comm_rank] for comm_rank in sorted(table))
        if not rest:
            return first  # type: ignore[no-any-return]
        value = self.open(first)
        for data in rest:
            value = self.combine(value, self.open(data))
        return self.close(value)

    def prefixes(self, table: Table) -> list[bytes]:
        found = [table[0]]
        for comm_rank in range(1, len(table)):
            found.append(self.close(self.combine(self.open(found[-1]), self.open(table[comm_rank]))))
        return found

    def pre_reduce(self, given: Table) -> Table:
        """Reduce each run of consecutive ranks to one value; or all of them, if the operation commutes."""
        runs: dict[int, Table] = {}
        run: Table = {}
        for comm_rank in sorted(given):
            if not (run and (self.commutes or comm_rank - 1 in run)):
                run = runs[comm_rank] = {}
            run[comm_rank] = given[comm_rank]
        return {first: self.total(run) for first, run in runs.items()}


class ObjectReducer(Reducer):
    def __init__(self, op: Callable[[Any, Any], Any]) -> None:
        self.open, self.combine, self.close = real.pickle.loads, op, real.pickle.dumps  # type: ignore[method-assign, assignment]


class BufferReducer(Reducer):
    def __init__(self, op: Any, layout: Layout) -> None:
        if not isinstance(op, real.Op):
            raise TypeError(f"expecting an MPI.Op, not {type(op).__name__}")
        if not op:
            raise error("OP")
        self._op, self._function = op, getattr(op, "function", None)
        self._layout = layout
        self.commutes = op.Is_commutative()

    def check(self) -> None:
        """Raise if the operation does not suit the datatype. Every rank must, not only the one that does the work."""
        key = self._op.handle, self._layout.datatype.handle
        if not self._function and key not in _valid_pairs:
            self.combine(*(self.open(bytes(self._layout.size)) for _ in range(2)))
            if not self._layout.derived:
                _valid_pairs.add(key)

    def open(self, data: bytes) -> Region:
        return Region.holding(data, self._layout)

    def close(self, value: Region) -> bytes:
        return value.read()

    def combine(self, lower: Region, higher: Region) -> Region:
        self.apply(lower, higher)
        return higher

    def apply(self, lower: Region, higher: Region) -> None:
        if lower.count != higher.count:
            raise error("TRUNCATE")
        if not self._function:
            self._op.Reduce_local(lower.spec(), higher.spec())
        elif lower.count:
            datatype = self._layout.original or self._layout.datatype
            self._function(lower.spec()[0], higher.spec()[0], datatype)


_valid_pairs: set[tuple[int, int]] = set()
