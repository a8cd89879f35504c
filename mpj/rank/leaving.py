"""Sparing a forked rank the teardown of the modules that it shares with the keeper.

Taking them apart writes to every one of their pages, and so copies it: for pandas that takes as long as MPI_Init. So
once atexit has run, they are hidden from Python, which then takes apart only what the rank itself has imported.
"""

from __future__ import annotations

import atexit
import gc
import io
import sys

from . import scan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _is_basic(module: Any) -> bool:
    spec = getattr(module, "__spec__", None)
    return not spec or scan.is_standard(spec) or spec.name.startswith(__package__)


# A start-up hook may have made objects that need their end.
_NEVER = {"sys", "builtins", "__main__", *(name for name, module in sys.modules.items() if not _is_basic(module))}
_shared: dict[str, Any] = {}
_last = type(sys)("_mpj_rank.last")


def share() -> None:
    """In the keeper, once its imports are made."""
    _shared.update((name, module) for name, module in sys.modules.items() if name not in _NEVER)


def prepare() -> None:
    """In a rank. Python's first step in taking modules apart is to drop sys.ps2."""
    if _shared:
        atexit.register(lambda: setattr(sys, "ps2", _Beginning()))


class _Beginning:
    def __del__(self) -> None:
        own = {name: module for name, module in sys.modules.items() if _shared.get(name) is not module}
        vars(_last)["end"] = _End()
        sys.modules.clear()
        sys.modules.update({_last.__name__: _last, **own})  # they are emptied from last to first


class _End:
    def __del__(self) -> None:
        """If a shared module keeps alive something of the rank's that has yet to be closed, they all go after all."""
        if any(map(_needs_an_end, gc.get_objects())):
            gc.unfreeze()
            modules = [module for module in _shared.values() if type(module) is type(sys)][::-1]
            for module in sorted(modules, key=_is_basic):  # closing a thing may need the standard library
                if vars(module) is not globals():
                    vars(module).clear()


def _needs_an_end(thing: Any) -> bool:
    if not hasattr(type(thing), "__del__") or type(thing) is _End:
        return False
    if type(thing) in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.FileIO):
        try:
            return bool(thing.writable() and thing.fileno() > 2)
        except (OSError, ValueError):  # it is closed, or in memory
            return False
    return True
