"""The type of a buffer's items, for a message that names none. mpi4py works this out too, but does not tell."""

from __future__ import annotations

import ctypes
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}  # DLPack's
_TENSOR = "P2iiBBH"  # a DLTensor as far as its type: data, device, ndim, kind, bits, lanes
_HEADERS = {b"dltensor": "", b"dltensor_versioned": "2I2PQ"}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def of(target: Any, memory: Any) -> Any:
    """`memory` is the MPI.buffer that was made from `target`."""
    if type(memory.obj).__name__ == "PyCapsule":
        return _of_dlpack(memory.obj)
    if interface := getattr(target, "__cuda_array_interface__", None):
        return interface["typestr"][1:]
    return memoryview(target).format


def _of_dlpack(capsule: object) -> str:
    name = _name_of(capsule)
    layout = struct.Struct(_HEADERS[name] + _TENSOR)
    kind, bits, lanes = layout.unpack(ctypes.string_at(_pointer_in(capsule, name), layout.size))[-3:]
    if (_KINDS.get(kind), lanes) == ("f", 2):
        return f"c{bits // 4}"
    return f"{_KINDS[kind]}{bits // 8}" if kind in _KINDS and lanes == 1 else "B"
