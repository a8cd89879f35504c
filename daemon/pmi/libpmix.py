"""libpmix's server interface, through ctypes: its structures, and Python values to and from them.

The layouts are those of the PMIx standard's stable ABI, which versions 4 and 5 share.
"""

import ctypes as c
from collections.abc import Iterable
from typing import Any

SUCCESS, NOT_FOUND, NOT_SUPPORTED, DUPLICATE, DONE_AT_ONCE, FAILED_TO_LAUNCH = 0, -46, -47, -53, -157, -181
EVERY_RANK = 0xFFFFFFFE
FIRST_READ = 1  # PMIX_PERSIST_FIRST_READ

BOOL, STRING, SIZE, INT, UINT16, UINT32, PROC, INFO = 1, 3, 4, 6, 13, 14, 22, 24
BYTES, PERSISTENCE, ARRAY, RANK = 27, 30, 39, 40
PROCS = -PROC  # our own name for an array of them
_FIELDS = {BOOL: "u8", PERSISTENCE: "u8", STRING: "string", SIZE: "size", UINT16: "u16"}
_FIELDS |= dict.fromkeys([INT, UINT32, RANK], "u32")

_libc = c.CDLL(None)
_libc.malloc.restype = c.c_void_p


class Proc(c.Structure):
    _fields_ = (("nspace", c.c_char * 256), ("rank", c.c_uint32))


class _Blob(c.Structure):
    _fields_ = (("bytes", c.c_void_p), ("size", c.c_size_t))


class _Array(c.Structure):
    _fields_ = (("type", c.c_uint16), ("size", c.c_size_t), ("array", c.c_void_p))


class _Data(c.Union):
    _fields_ = (
        ("u8", c.c_uint8),
        ("u16", c.c_uint16),
        ("u32", c.c_uint32),
        ("size", c.c_size_t),
        ("string", c.c_char_p),
        ("blob", _Blob),
        ("proc", c.POINTER(Proc)),
        ("array", c.POINTER(_Array)),
        ("widest", c.c_void_p * 3),
    )


class Value(c.Structure):
    _fields_ = (("type", c.c_uint16), ("data", _Data))


class Info(c.Structure):
    _fields_ = (("key", c.c_char * 512), ("flags", c.c_uint32), ("value", Value))


class Found(c.Structure):
    _fields_ = (("proc", Proc), ("key", c.c_char * 512), ("value", Value))


Strings = c.POINTER(c.c_char_p)
Procs, Infos = c.POINTER(Proc), c.POINTER(Info)


class App(c.Structure):
    _fields_ = (
        ("cmd", c.c_char_p),
        ("argv", Strings),
        ("env", Strings),
        ("cwd", c.c_char_p),
        ("maxprocs", c.c_int),
        ("info", Infos),
        ("ninfo", c.c_size_t),
    )


Item = tuple[str, int, Any]  # a key, a type and a value, which for an ARRAY is a list of items

_N, _P = c.c_size_t, c.c_void_p
Release = c.CFUNCTYPE(None, _P)
Done = c.CFUNCTYPE(None, c.c_int, _P)
GotData = c.CFUNCTYPE(None, c.c_int, c.c_char_p, _N, _P, Release, _P)
GotInfo = c.CFUNCTYPE(None, c.c_int, Infos, _N, _P, Release, _P)
GotFound = c.CFUNCTYPE(None, c.c_int, c.POINTER(Found), _N, _P)
GotWorld = c.CFUNCTYPE(None, c.c_int, c.c_char_p, _P)
Fetched = c.CFUNCTYPE(None, c.c_int, _P, _N, _P)

# libpmix's calls to its host: the index in pmix_server_module_t, and the argument types before the final `cbdata`.
UPCALLS: dict[str, tuple[int, list[Any]]] = {
    "connected": (0, [Procs, _P, Done]),
    "finalized": (1, [Procs, _P, Done]),
    "abort": (2, [Procs, _P, c.c_int, c.c_char_p, Procs, _N, Done]),
    "fence": (3, [Procs, _N, Infos, _N, _P, _N, GotData]),
    "fetch": (4, [Procs, Infos, _N, GotData]),
    "publish": (5, [Procs, Infos, _N, Done]),
    "lookup": (6, [Procs, Strings, Infos, _N, GotFound]),
    "unpublish": (7, [Procs, Strings, Infos, _N, Done]),
    "spawn": (8, [Procs, Infos, _N, c.POINTER(App), _N, GotWorld]),
    "connect": (9, [Procs, _N, Infos, _N, Done]),
    "disconnect": (10, [Procs, _N, Infos, _N, Done]),
    "log": (17, [Procs, Infos, _N, Infos, _N, Done]),
    "control": (19, [Procs, Procs, _N, Infos, _N, GotInfo]),
    "group": (25, [c.c_int, c.c_char_p, Procs, _N, Infos, _N, GotInfo]),
}
Module = _P * 64  # later versions have more entries, which stay NULL


def infos(items: Iterable[Item]) -> "c.Array[Info]":
    """Build a pmix_info_t array. It keeps alive all that it points to, apart from BYTES, which libpmix frees."""
    listed = list(items)
    array = (Info * len(listed))()
    for info, (key, kind, value) in zip(array, listed, strict=True):
        info.key = key.encode()
        load(info.value, kind, value)
    return array


def load(target: Value, kind: int, value: Any) -> None:
    target.type = kind
    if kind == ARRAY:
        inner = infos(value)
        target.data.array = c.pointer(_Array(INFO, len(inner), c.cast(inner, _P)))
    elif kind == PROCS:
        target.type, target.data.array = ARRAY, c.pointer(_Array(PROC, len(value), c.cast(value, _P)))
    elif kind == PROC:
        target.data.proc = c.pointer(value)
    elif kind == BYTES:
        target.data.blob = _Blob(c.memmove(_libc.malloc(c.c_size_t(len(value))), value, len(value)), len(value))
    else:
        setattr(target.data, _FIELDS[kind], value.encode(errors="surrogateescape") if isinstance(value, str) else value)


def read(array: Any, count: int) -> dict[bytes, Any]:
    """Copy out the simple values of an array of infos: a STRING as bytes, and BYTES as a bytearray.

    Any other is True, as is a flag with no value.
    """

    def unload(value: Value) -> Any:
        if value.type == BYTES:
            return bytearray(c.string_at(value.data.blob.bytes, value.data.blob.size))
        return getattr(value.data, _FIELDS[value.type]) if value.type in _FIELDS else True

    return {info.key: unload(info.value) for info in array[:count]}


def strings(array: Any) -> list[bytes]:
    found: list[bytes] = []
    while array and (text := array[len(found)]) is not None:
        found.append(text)
    return found
