"""Skip, at a forked rank's exit, the teardown of the modules that it shares with the keeper.

Teardown writes to every one of their pages, and so copies it: for pandas that takes as long as MPI_Init. So once atexit
has run, they are removed from sys.modules, and Python tears down only what the rank itself has imported.
"""

from __future__ import annotations

import atexit
import ctypes
import io
import sys
from gc import get_objects, get_referents

from . import installation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _is_basic(module: Any) -> bool:
    spec = getattr(module, "__spec__", None)
    return not spec or installation.is_standard(spec) or spec.name.startswith("_mpj.")


# A start-up hook may have made objects that must be finalized.
_NEVER = {"sys", "builtins", "__main__", *(name for name, module in sys.modules.items() if not _is_basic(module))}
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.FileIO)
_DEPTH = 6  # from a wrapper such as a gzip file down to the file that it writes to
_shared: dict[str, Any] = {}
_first = type(sys)(f"{__name__}.first")  # of the modules that are still in use, Python empties the latest first


def share() -> None:
    """Record the modules to skip. The keeper calls this once its imports are made."""
    _shared.update((name, module) for name, module in sys.modules.items() if name not in _NEVER)


def prepare() -> None:
    """Arrange the skip in a rank. The trigger is an object in sys.ps2, which Python drops first in its teardown."""
    if _shared:
        atexit.register(lambda: setattr(sys, "ps2", _TeardownHook()))


class _TeardownHook:
    def __del__(self) -> None:
        vars(_first)["survivors"] = _LeftoverFinalizer()
        own = {name: module for name, module in sys.modules.items() if _shared.get(name) is not module}
        sys.modules.clear()
        sys.modules.update({**own, _first.__name__: _first})


class _LeftoverFinalizer:
    """Finalizes the rank's objects, such as open files, that a shared module holds and will never release."""

    def __del__(self) -> None:
        things = get_objects()  # which leaves out what was frozen before the fork
        kinds = {kind for kind in set(map(type, things)) if any("__del__" in vars(base) for base in kind.__mro__)}
        unclosed = [thing for thing in things if type(thing) in kinds and thing is not self and _needs_finalizer(thing)]
        known = set(map(id, unclosed))
        for thing in sorted(unclosed, key=lambda thing: -len(known & _below(thing))):  # a wrapper before its file
            ctypes.pythonapi.PyObject_CallFinalizer(ctypes.py_object(thing))


def _needs_finalizer(thing: Any) -> bool:
    try:
        return type(thing) not in _FILES or bool(thing.writable() and thing.fileno() > 2)
    except (OSError, ValueError):  # it is closed, or in memory
        return False


def _below(thing: Any) -> set[int]:
    """The ids of the objects that this one holds, short of classes, modules and large containers."""
    found: set[int] = set()
    level = [thing]
    for _ in range(_DEPTH):
        held = (get_referents(each) for each in level if not issubclass(type(each), (type, type(sys), type(_below))))
        level = [each for group in held if len(group) < 64 for each in group if id(each) not in found][:256]
        found.update(map(id, level))
    return found
