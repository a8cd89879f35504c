"""Read a script's `#SBATCH` lines by sbatch's rules, and say what they ask for in mpjrun's terms. No I/O.

A line counts if it starts in the first column, ahead of the first command. It may have several options, quotes and a
`#` comment, and nothing in it is expanded. A long option may be cut short, and the last value wins.
"""

import io
import re
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypedDict, cast

from mpj.core import units
from mpj.core.errors import UserError
from mpj.core.hosts import parse_list, quoted
from mpj.flags import queue_values, values

# The variables that a script gets, each after SLURM_.
VARIABLES = (
    *("JOB_ID", "JOBID", "JOB_NAME", "SUBMIT_DIR", "NTASKS", "NPROCS", "NTASKS_PER_NODE", "CPUS_PER_TASK"),
    *("CPUS_ON_NODE", "JOB_NUM_NODES", "NNODES", "RESTART_COUNT", "ARRAY_JOB_ID", "ARRAY_TASK_ID"),
)
_MAX_LINE = 10_000
_SHORT = {
    "a": "array",
    "c": "cpus-per-task",
    "D": "chdir",
    "d": "dependency",
    "e": "error",
    "G": "gpus",
    "H": "hold",
    "J": "job-name",
    "N": "nodes",
    "n": "ntasks",
    "o": "output",
    "t": "time",
    "w": "nodelist",
    "x": "exclude",
}
_ALIASES = {"tasks": "ntasks", "tasks-per-node": "ntasks-per-node", "workdir": "chdir"}
_SWITCHES = ("hold", "requeue", "parsable")  # mpjrun does the last two anyway


# What `_PARSERS` return, by sbatch's long name.
Values = TypedDict(
    "Values",
    {
        "ntasks": int,
        "ntasks-per-node": int,
        "cpus-per-task": int,
        "cpus-per-gpu": int,
        "nodes": int,
        "mem": int,
        "mem-per-cpu": int,
        "gpus": int,
        "gpus-per-node": int,
        "gpus-per-task": int,
        "gres": int,
        "priority": int,
        "nice": int,
        "job-name": str,
        "output": str,
        "error": str,
        "chdir": str,
        "nodelist": list[str],
        "exclude": list[str],
        "export": list[str],
        "time": float,
        "hold": bool,
        "array": queue_values.Tasks,
        "dependency": dict[str, list[list[str]]],
    },
    total=False,
)


class Directives(NamedTuple):
    options: Values
    ignored: list[str]  # each as it was written, with its line


class _NoMeaning(Exception):
    """sbatch would take the value, but mpjrun has nothing like it. Its argument, if any, is a part that it has."""


def read(text: str, where: str) -> Directives:
    options: dict[str, object] = {}
    ignored = []
    in_header = True
    for number, line in enumerate(io.StringIO(text, newline="\n"), 1):
        content = line.strip()
        in_header = in_header and content[:1] in ("", "#")
        if not re.match(r"#SBATCH(\s|-|$)", content):
            continue
        if not (in_header and line.startswith("#")):
            why = "as it is indented" if in_header else "after the first command"
            ignored.append(f"{units.shortened(content[7:].strip(), 60)} (line {number}, {why})")
            continue
        try:
            if len(content) > _MAX_LINE:
                raise ValueError(f"the line is longer than {_MAX_LINE:,} characters")
            for name, value, written in _options(shlex.split(content[7:], comments=True)):
                if not _take(options, name, value, written):
                    ignored.append(f"{units.shortened(written, 60)} (line {number})")
        except ValueError as error:
            raise UserError(f"{where}:{number}: #SBATCH: {error}") from None
    return Directives(cast(Values, options), ignored)


def _options(words: list[str]) -> Iterator[tuple[str | None, str, str]]:
    """Each option's long name, or None if it is not one of ours; its value; and how it was written."""
    rest = words[::-1]
    while rest:
        word = written = rest.pop()
        if word.startswith("--"):
            start, equals, value = word[2:].partition("=")
            name, joined = _long_name(start), bool(equals)
        else:
            name, value, joined = _SHORT.get(word[1:2]) if word.startswith("-") else None, word[2:], len(word) > 2
        takes_next = name not in (*_SWITCHES, "nice") if name else rest and not rest[-1].startswith("-")
        if takes_next and rest and not joined:
            written += f" {(value := rest.pop())}"
        yield name, value, written


def _long_name(start: str) -> str | None:
    names = [*_PARSERS, *_SWITCHES, *_ALIASES]
    matches = [start] if start in names else [name for name in names if name.startswith(start)]
    return _ALIASES.get(matches[0], matches[0]) if len(matches) == 1 else None


def _take(options: dict[str, object], name: str | None, value: str, written: str) -> bool:
    if not name:
        return False
    try:
        if not (value or name in (*_SWITCHES, "nice")):
            raise ValueError("it needs a value")
        options[name] = name in _SWITCHES or _PARSERS[name](value)
    except _NoMeaning as partly:
        options.pop(name, None)
        options.update((name, part) for part in partly.args)
        return False
    except (ValueError, UserError) as error:
        advice = "; no variable is expanded in these lines" * ("$" in value)
        raise ValueError(f"{units.shortened(written, 60)}: {error}{advice}") from None
    return True


def _time(text: str) -> float:
    """A bare number is minutes, and 0 is no limit."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return 0
    try:
        return values.seconds(f"{text}m" if re.fullmatch("[0-9.]+", text) else text)
    except ValueError:
        raise ValueError("expected minutes, M:SS, H:MM:SS, D-H or D-H:MM:SS") from None


def _memory(text: str) -> int:
    if re.fullmatch("0+[KMGT]?B?", text.upper()):  # all of a node's
        raise _NoMeaning
    return units.parse_size(text)


def _gpus(text: str) -> int:
    """`[TYPE:]COUNT`. The queue knows no types."""
    return values.whole(text.rpartition(":")[2])


def _gres(text: str) -> int:
    parts = [re.fullmatch(r"(?:gres[:/])?gpu(?::[^:]+?)??(?::([0-9]+))?", part) for part in text.split(",")]
    gpus = sum(values.whole(found[1] or "1") for found in parts if found)
    if not all(parts):
        raise _NoMeaning(gpus)
    return gpus


def _dependency(text: str) -> dict[str, list[list[str]]]:
    """The lists for the flags `after` and `after_any`."""
    found: dict[str, list[list[str]]] = {"after": [], "after_any": []}
    for part in text.split(","):
        kind, *jobs = ["afterany", part] if part.isdigit() else part.split(":")
        if kind not in ("afterok", "afterany") or "?" in part:
            raise _NoMeaning
        found["after" if kind == "afterok" else "after_any"].append(queue_values.jobs(",".join(jobs)))
    return found


def _exports(text: str) -> list[str]:
    """All variables are passed on. Without ALL, sbatch would take the others from a login shell."""
    first, *rest = text.split(",")
    if first.upper() != "ALL" and not any("=" in word for word in [first, *rest]):
        raise _NoMeaning
    return [values.export(word) for word in [first, *rest] if "=" in word]


def _hosts(text: str) -> list[str]:
    if "/" in text:
        raise ValueError(f"expected names of nodes, not the file {quoted(text)}")
    return [host.name for host in parse_list(text, "the list")]


def file_pattern(text: str, name: str, user: str) -> str:
    """sbatch's pattern for a file, as ours. A width, as in %4a, is dropped."""
    if "\\" in text:
        return text.replace("\\", "").replace("%", "%%")
    ours = {"A": "%j", "a": "%a", "j": "%j", "J": "%j", "N": "%h", "n": "0", "t": "0", "s": "batch", "%": "%%"}
    ours |= {"x": name.replace("%", "%%"), "u": user.replace("%", "%%")}
    return re.sub("%[0-9]*(.?)", lambda found: ours.get(found[1], f"%{found[0]}"), text)


_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(["ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu"], values.count),
    **dict.fromkeys(["job-name", "output", "error", "chdir"], str),
    **dict.fromkeys(["mem", "mem-per-cpu"], _memory),
    **dict.fromkeys(["gpus", "gpus-per-node", "gpus-per-task"], _gpus),
    **dict.fromkeys(["nodelist", "exclude"], _hosts),
    "nodes": lambda text: values.count(text.partition("-")[0]),  # of MIN-MAX, the least
    "gres": _gres,
    "time": _time,
    "array": queue_values.tasks,
    "dependency": _dependency,
    "priority": values.priority,
    "nice": lambda text: -values.priority(text or "100"),
    "export": _exports,
}
