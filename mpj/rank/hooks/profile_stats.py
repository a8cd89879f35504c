"""Turn a profiler's entries into what `pstats` reads from a file, without mpjrun's functions or their helpers."""

from __future__ import annotations

import os
import sys

from .. import protocol
from . import frames, mpi_timing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable

    Key = tuple[str, int, str]  # file, line and name

_STANDARD = os.path.dirname(os.__file__) + os.sep
_CALL_THE_PROGRAM = ("entry.py", "_call"), ("serving.py", "_call")


def of(entries: list[Any]) -> dict[Key, Any]:
    """For each function: calls that were not recursive, all calls, own and cumulative seconds, and those by caller."""
    totals: dict[Key, list[Any]] = {}
    callees: dict[Key, dict[Key, list[Any]]] = {}
    for entry in entries:
        _add(totals, entry)
        for call in entry.calls or ():
            _add(callees.setdefault(_key(entry.code), {}), call)
    shown = _shown(totals, callees)
    callers: dict[Key, dict[Key, Any]] = {key: {} for key in shown}
    for caller, calls in callees.items():
        for key in shown.intersection(calls):
            count, primitive, own, cumulative = calls[key]
            if caller in shown and not _is_mpi(caller):
                callers[key][caller] = count, primitive, cumulative if _is_mpi(key) else own, cumulative
            elif _is_standard(key) and key in totals and not _calls_the_program(caller):
                totals[key] = [max(total - part, 0) for total, part in zip(totals[key], calls[key])]
    stats = {}
    for key in shown:
        total = [sum(column) for column in zip(*callers[key].values())] if _is_mpi(key) else totals.get(key)
        if total and total[0]:
            stats[key] = total[1], total[0], total[2], total[3], callers[key]
    return stats


def _add(sums: dict[Key, list[Any]], entry: Any) -> None:
    found = entry.callcount, entry.callcount - entry.reccallcount, entry.inlinetime, entry.totaltime
    key = _key(entry.code)
    sums[key] = [a + b for a, b in zip(sums.get(key, (0, 0, 0, 0)), found)]


def _key(code: Any) -> Key:
    if isinstance(code, str):
        return "~", 0, code
    if code.co_name.startswith(mpi_timing.PREFIX):
        return "~", 0, f"<{code.co_name}>"
    return code.co_filename, code.co_firstlineno, code.co_name


def _shown(keys: Iterable[Key], callees: dict[Key, dict[Key, list[Any]]]) -> set[Key]:
    """The program's functions, and those of MPI and the standard library that are reached from them without ours."""
    folders = [os.path.dirname(protocol.RANK_FOLDER), *getattr(sys.modules.get("mpj"), "__path__", ())]
    prefixes = tuple(folder + os.sep for folder in folders)

    def is_ours(key: Key) -> bool:
        disguised = key[0].startswith("<frozen importlib") and key[1:] in frames.disguised
        return key[0].startswith(prefixes) or disguised or "_lsprof.Profiler" in key[2]

    found = [key for key in keys if not (_is_standard(key) or is_ours(key))]
    found += [key for caller in filter(_calls_the_program, callees) for key in callees[caller] if not is_ours(key)]
    shown = set(found)
    for caller in found:
        for key in () if _is_mpi(caller) else callees.get(caller, ()):
            if key not in shown and not is_ours(key):
                shown.add(key)
                found.append(key)
    return shown


def _is_mpi(key: Key) -> bool:
    return key[2].startswith(f"<{mpi_timing.PREFIX}")


def _is_standard(key: Key) -> bool:
    """Whether mpjrun may have called it for itself. A module's body and the import system always serve the program."""
    file, _, name = key
    if name == "<module>" or file.startswith("<frozen importlib"):
        return False
    return file == "~" or (file.startswith(("<frozen", _STANDARD)) and "-packages/" not in file)


def _calls_the_program(key: Key) -> bool:
    return key[0].startswith(protocol.RANK_FOLDER) and (os.path.basename(key[0]), key[2]) in _CALL_THE_PROGRAM
