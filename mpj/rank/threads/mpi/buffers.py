"""mpi4py's buffer specifications, as regions of memory that can be read and filled."""

from __future__ import annotations

import ctypes
import operator
import struct
import threading

from .base import error, real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_layouts: dict[Any, Layout] = {}  # of predefined datatypes, by format or handle
_copying = threading.RLock()  # all ranks' copies go through one COMM_SELF

_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_DLPACK_TENSOR = "P2iiBBH"  # a DLTensor as far as its type: data, device, ndim, kind, bits, lanes
_DLPACK_HEADERS = {b"dltensor": "", b"dltensor_versioned": "2I2PQ"}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Layout:
    """A datatype with its size and extent. A derived one is duplicated, since its owner may free it while in use."""

    def __init__(self, datatype: Any) -> None:
        self.original = datatype
        self.size = datatype.size
        self.extent = datatype.extent
        self.true_lb, self.true_extent = datatype.Get_true_extent()
        self.derived = not datatype.is_predefined
        self.dense = not self.derived and self.size == self.extent
        self.datatype = datatype.Dup() if self.derived else datatype

    def __del__(self) -> None:
        if getattr(self, "derived", False):
            self.datatype.free()


def layout_of(datatype: Any) -> Layout:
    if not isinstance(datatype, (str, real.Datatype)):
        raise TypeError(f"expecting a datatype or a type code, not {type(datatype).__name__}")
    key = datatype if isinstance(datatype, str) else datatype.handle
    if not (layout := _layouts.get(key)):
        layout = Layout(real.Datatype.fromcode(datatype) if isinstance(datatype, str) else datatype)
        if not layout.derived:
            _layouts[key] = layout
    return layout


class Region:
    """`count` items, `offset` bytes into `memory`."""

    __slots__ = ("count", "layout", "memory", "nbytes", "offset")

    def __init__(self, memory: Any, offset: int, count: int, layout: Layout) -> None:
        if count < 0:
            raise error("COUNT")
        self.memory = memory
        self.offset = offset
        self.count = count
        self.layout = layout
        self.nbytes = count * layout.size
        # The library would run over the end. An empty buffer is only an address, such as MPI.BOTTOM.
        if self.nbytes and (len(memory) or (layout.dense and not memory.address and not offset)):
            span = (count - 1) * layout.extent
            first = offset + layout.true_lb
            inside = first + min(span, 0) >= 0 and first + max(span, 0) + layout.true_extent <= len(memory)
            if not (inside or layout.derived):
                raise error("BUFFER")

    @classmethod
    def holding(cls, data: Any, layout: Layout) -> Region:
        """A new region with a copy of `data`, laid out as the datatype has it."""
        count = len(data) // layout.size if layout.size else 0
        if layout.dense:
            return cls(real.buffer(bytearray(data)), 0, count, layout)
        start = max(-layout.true_lb, 0)
        room = bytearray(start + max(layout.true_lb, 0) + count * layout.extent + layout.true_extent)
        region = cls(real.buffer(room), start, count, layout)
        region.fill(data)
        return region

    def part(self, first: int, count: int) -> Region:
        return Region(self.memory, self.offset + first * self.layout.extent, count, self.layout)

    def split(self, blocks: int) -> list[Region]:
        """This region, and those of the same size that follow it."""
        return [self.part(block * self.count, self.count) for block in range(blocks)]

    def view(self) -> Any:
        """The region's bytes, with no copy if they are contiguous."""
        if self.layout.dense and len(self.memory):
            return memoryview(self.memory)[self.offset : self.offset + self.nbytes]
        data = bytearray(self.nbytes)
        _copy(self.spec(), [data, real.BYTE])
        return data

    def read(self) -> bytes:
        return bytes(self.view())

    def fill(self, data: Any) -> None:
        if len(data) > self.nbytes:
            raise error("TRUNCATE")
        if self.layout.dense and len(self.memory):
            memoryview(self.memory)[self.offset : self.offset + len(data)] = data
        elif len(data):
            _copy([data, real.BYTE], self.spec())

    def spec(self) -> list[Any]:
        address = self.memory.address + self.offset
        memory = real.buffer.fromaddress(address, self.count * max(self.layout.extent, 0)) if address else real.BOTTOM
        return [memory, self.count, self.layout.datatype]


def _copy(source: list[Any], target: list[Any]) -> None:
    with _copying:
        real.COMM_SELF.Sendrecv(source, 0, 0, target, 0, 0)


def simple(spec: Any, writable: bool, blocks: int = 1) -> Region:
    """Parse a buffer specification. If it has no count, it is divided into `blocks`, and the first is returned."""
    memory, count, displacement, layout = _parse(spec, writable, (tuple, list))
    offset = operator.index(displacement or 0) * layout.extent
    if offset < 0 or offset > len(memory):
        raise ValueError(f"message: displacement {displacement} is out of bounds")
    if count is None:
        count, rest = divmod(_items(len(memory) - offset, layout), blocks)
        if rest:
            raise ValueError(f"message: cannot infer count, the entries do not divide into {blocks} blocks")
    elif operator.index(count) < 0:
        raise ValueError(f"message: negative count {count}")
    elif count and memory.obj is None and not memory.address and spec[0] is None:
        raise ValueError(f"message: buffer is None but count is {count}")
    return Region(memory, offset, operator.index(count), layout)


def blocks(spec: Any, writable: bool, number: int) -> list[Region]:
    return simple(spec, writable, number).split(number)


def vector(spec: Any, writable: bool, number: int) -> list[Region]:
    memory, counts, displacements, layout = _parse(spec, writable, (tuple,))
    if counts is None:
        even, extra = divmod(_items(len(memory), layout), number)
        counts = [even + (block < extra) for block in range(number)]
    counts = integers(counts, number) if hasattr(counts, "__len__") else [operator.index(counts)] * number
    if displacements is None:
        starts = [0]
        for count in counts[:-1]:
            starts.append(starts[-1] + count)
    elif hasattr(displacements, "__len__"):
        starts = integers(displacements, number)
    else:
        starts = [operator.index(displacements) * block for block in range(number)]
    return [Region(memory, start * layout.extent, count, layout) for start, count in zip(starts, counts)]


def typed_vector(spec: Any, writable: bool, number: int) -> list[Region]:
    """Parse Alltoallw's specification, which has a datatype for each block, and displacements in bytes."""
    if not 2 <= len(spec) <= 4:
        raise ValueError("message: expecting 2 to 4 items")
    target, *middle, datatypes = spec
    counts, offsets = (middle[0] if len(middle) == 1 else middle) or (None, None)
    counts = [1] * number if counts is None else counts
    offsets = [0] * number if offsets is None else offsets
    if len(datatypes) != number:
        raise ValueError(f"expecting {number} items, got {len(datatypes)}")
    memory = _memory(target, writable)
    columns = zip(integers(offsets, number), integers(counts, number), datatypes)
    return [Region(memory, offset, count, layout_of(datatype)) for offset, count, datatype in columns]


def integers(values: Any, number: int) -> list[int]:
    if len(values) != number:
        raise ValueError(f"expecting {number} items, got {len(values)}")
    return [operator.index(value) for value in values]


def is_in_place(spec: Any) -> bool:
    return spec is None or spec is real.IN_PLACE


def _parse(spec: Any, writable: bool, pair: tuple[type, ...]) -> tuple[Any, Any, Any, Layout]:
    """Split a specification into memory, count, displacement and layout. A `pair` holds the middle two."""
    count = displacement = datatype = None
    if not isinstance(spec, (list, tuple)):
        if spec is None:
            raise TypeError("message: expecting buffer or list/tuple")
        target = spec
    elif len(spec) == 4:
        target, count, displacement, datatype = spec
    elif len(spec) in (2, 3):
        target, count, datatype = (*spec, None)[:3]
        if len(spec) == 2 and isinstance(count, (real.Datatype, str)):
            count, datatype = None, count
        elif isinstance(count, pair):
            count, displacement = count  # type: ignore[misc]
    else:
        raise ValueError("message: expecting 2 to 4 items")
    memory = _memory(target, writable)
    return memory, count, displacement, layout_of(_type_code(target, memory) if datatype is None else datatype)


def _memory(target: Any, writable: bool) -> Any:
    if target is None or target is real.BOTTOM:
        return real.buffer()
    by_columns = getattr(getattr(target, "flags", None), "fnc", False)  # MPI takes numpy's Fortran order as it lies
    return real.buffer.frombuffer(target.T if by_columns else target, not writable)


def _items(nbytes: int, layout: Layout) -> int:
    if nbytes and (layout.extent <= 0 or nbytes % layout.extent):
        raise ValueError(f"message: cannot infer count, {nbytes} bytes are no multiple of the extent {layout.extent}")
    return nbytes and nbytes // layout.extent


def _type_code(target: Any, memory: Any) -> Any:
    """The item type of `target`, whose MPI.buffer is `memory`. mpi4py infers it too, but does not expose it."""
    if type(memory.obj).__name__ == "PyCapsule":
        return _dlpack_type_code(memory.obj)
    if interface := getattr(target, "__cuda_array_interface__", None):
        return interface["typestr"][1:]
    return memoryview(target).format


def _dlpack_type_code(capsule: object) -> str:
    name = _name_of(capsule)
    layout = struct.Struct(_DLPACK_HEADERS[name] + _DLPACK_TENSOR)
    kind, bits, lanes = layout.unpack(ctypes.string_at(_pointer_in(capsule, name), layout.size))[-3:]
    if (_DLPACK_KINDS.get(kind), lanes) == ("f", 2):
        return f"c{bits // 4}"
    return f"{_DLPACK_KINDS[kind]}{bits // 8}" if kind in _DLPACK_KINDS and lanes == 1 else "B"
