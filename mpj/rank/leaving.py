"""Sparing a forked rank the teardown of the modules that it shares with the keeper.

Taking them apart writes to every one of their pages, and so copies it: for pandas that takes as long as MPI_Init. So
once atexit has run, they are hidden from Python, which then takes apart only what the rank itself has imported.
"""

from __future__ import annotations

import atexit
import io
import sys
from gc import collect, get_objects, unfreeze  # the module itself may be emptied first

from .sharing import installation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _is_basic(module: Any) -> bool:
    spec = getattr(module, "__spec__", None)
    return not spec or installation.is_standard(spec) or spec.name.startswith(__package__)


# A start-up hook may have made objects that need their end.
_NEVER = {"sys", "builtins", "__main__", *(name for name, module in sys.modules.items() if not _is_basic(module))}
_shared: dict[str, Any] = {}
# Of the modules that are still in use, Python empties the latest first. These two give us a turn before and after.
_turns = [type(sys)(f"{__name__}.{name}") for name in ("after", "before")]


def share() -> None:
    """In the keeper, once its imports are made."""
    _shared.update((name, module) for name, module in sys.modules.items() if name not in _NEVER)


def prepare() -> None:
    """In a rank. Python's first step in taking modules apart is to drop sys.ps2."""
    if _shared:
        atexit.register(lambda: setattr(sys, "ps2", _Beginning()))


class _Beginning:
    def __del__(self) -> None:
        after, before = _turns
        vars(before)["turn"], vars(after)["turn"] = _Turn(basic=False), _Turn(basic=True)
        own = {name: module for name, module in sys.modules.items() if _shared.get(name) is not module}
        sys.modules.clear()
        sys.modules.update({after.__name__: after, **own, before.__name__: before})


class _Turn:
    """While anything of the rank's has yet to be closed, a shared module may hold it, so they go after all.

    The basic ones go last, since closing it may need them.
    """

    def __init__(self, basic: bool) -> None:
        self._basic = basic

    def __del__(self) -> None:
        if any(map(_needs_an_end, get_objects())):
            modules = [module for module in _shared.values() if type(module) is type(sys)]
            for module in [module for module in modules if _is_basic(module) == self._basic][::-1]:
                if vars(module) is not globals():
                    vars(module).update(dict.fromkeys(vars(module).keys() - {"__builtins__"}))  # as Python does
            unfreeze()
            collect()


def _needs_an_end(thing: Any) -> bool:
    if type(thing) is _Turn or not any("__del__" in vars(base) for base in type(thing).__mro__):
        return False
    if type(thing) in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.FileIO):
        try:
            return bool(thing.writable() and thing.fileno() > 2)
        except (OSError, ValueError):  # it is closed, or in memory
            return False
    return True
