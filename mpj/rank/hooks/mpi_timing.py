"""Make mpi4py's calls visible to cProfile, which would count the time in a Cython function as its caller's.

Each gets a wrapper in Python, with a code object of its own that bears its name.
"""

from __future__ import annotations

import ctypes
import functools
import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

PREFIX = "mpi4py.MPI."
_CLASSES = (
    *("Comm", "Intracomm", "Intercomm", "Topocomm", "Cartcomm", "Graphcomm", "Distgraphcomm"),
    *("Request", "Prequest", "Grequest", "Message", "Win", "File"),
)
_FUNCTIONS = ("Init", "Init_thread", "Finalize", "Detach_buffer", "Flush_buffer", "Lookup_name")


def install(mpi: Any) -> None:
    for name in filter(vars(mpi).__contains__, _FUNCTIONS):
        setattr(mpi, name, _timed(getattr(mpi, name), name))
    done: set[type] = {object}
    for name in _CLASSES:
        for base in set(getattr(mpi, name, object).__mro__) - done:
            done.add(base)
            _wrap_methods(base, name)


def _wrap_methods(kind: type, label: str) -> None:
    (members,) = gc.get_referents(vars(kind))  # a compiled class refuses setattr
    for name, member in list(members.items()):
        if name.startswith(("_", "Get_rank", "Get_size")):
            continue
        if isinstance(member, (classmethod, staticmethod)):
            members[name] = type(member)(_timed(member.__func__, f"{label}.{name}"))
        elif type(member).__name__ == "classmethod_descriptor":  # in mpi4py 3
            members[name] = classmethod(_timed(member, f"{label}.{name}"))
        elif callable(member) and hasattr(type(member), "__get__"):
            members[name] = _timed(member, f"{label}.{name}")
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _timed(function: Callable[..., object], name: str) -> Callable[..., object]:
    def call(*args: object, **kwargs: object) -> object:
        return function(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_name=PREFIX + name)
    return functools.update_wrapper(call, function)
