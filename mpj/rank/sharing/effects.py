"""Detect an import's side effects, from audit events, the process's state and the strings in native code."""

from __future__ import annotations

import _functools  # type: ignore[import-not-found]
import _locale
import _signal  # type: ignore[import-not-found]
import _thread
import gc
import os
import sys

from ...host import linux
from ..hooks import stacks
from . import installation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Collection

WRITES, RUNS = "writes a file", "runs a command"
_SHARES_MEMORY = "keeps memory or a lock that forked ranks would have in common"
EVENTS = {
    **dict.fromkeys(["os.remove", "os.rename", "os.rmdir", "os.symlink", "os.link", "os.truncate"], WRITES),
    **dict.fromkeys(["os.chmod", "os.chown", "os.utime", "os.mkdir", "open", "sqlite3.connect"], WRITES),
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec"], RUNS),
    **dict.fromkeys(["socket.connect", "socket.sendto", "socket.sendmsg", "syslog.syslog"], "uses the network"),
    **dict.fromkeys(["fcntl.flock", "fcntl.lockf"], "locks a file"),
    **dict.fromkeys(["os.kill", "os.killpg"], "sends a signal"),
    **dict.fromkeys(["sys.settrace", "sys.setprofile", "sys.addaudithook"], "traces the interpreter"),
    "resource.setrlimit": "changes a limit",
    "mmap.__new__": _SHARES_MEMORY,
    "builtins.input": "reads the input",
}
# These only ask the system something, by a command or a file that they remove, or they cache compiled code.
_QUERY_FILES = ("/platform.py", "/ctypes/util.py", "/uuid.py")
_QUERY_CALLS = ("_get_default_tempdir", "_write_atomic", "set_data")
_SMALL = 128 << 10
# In a small library, these show that its own code asks. A large one has them in the runtimes that it is linked with.
_IN_NATIVE_CODE = {
    "may read the system's entropy from C": [b"\0getrandom\0", b"\0getentropy\0", b"/dev/urandom\0", b"\0srand\0"],
    "may read its process id from C": [b"\0getpid\0"],
}
_PRINT_OPTIONS = ("precision", "threshold", "linewidth", "suppress")
# Settings that lie too deep for `patches` to take back: how to read those of each module, and their defaults.
_SETTINGS: dict[str, tuple[Callable[[Any], object], object]] = {
    "logging": (lambda module: (module.root.level, module.root.manager.disable, *module.root.handlers), (30, 0)),
    "decimal": (lambda module: (module.getcontext().prec, module.getcontext().rounding), (28, "ROUND_HALF_EVEN")),
    "_socket": (lambda module: module.getdefaulttimeout(), None),
    "_csv": (lambda module: module.field_size_limit(), 128 << 10),
    "numpy": (
        lambda module: (*module.geterr().values(), *map(module.get_printoptions().get, _PRINT_OPTIONS)),
        ("warn", "warn", "ignore", "warn", 8, 1000, 75, False),
    ),
}
_hook = _functools.partial(slice)
_installed: list[bool] = []
irreversible = True  # the program may have done something that must not be done twice


def listen(listener: Callable[[str, Any], object] | None) -> None:
    """Send audit events to `listener`. An audit hook cannot be removed, so when idle it calls a cheap C function."""
    _hook.__setstate__((listener or (slice if irreversible else _track_effect), (), None, None))
    if listener and not _installed:
        _installed.append(True)
        sys.addaudithook(_hook)


def track(on: bool) -> None:
    """Start to keep `irreversible` up to date in a new rank, or stop and take it to be true."""
    global irreversible
    irreversible = not (on and _installed)
    if _hook.func in (slice, _track_effect):
        listen(None)


def _track_effect(event: str, args: Any) -> None:
    of_event(event, args)


def of_event(event: str, args: Any) -> str | None:
    """Describe this audit event's side effect, if it can neither be shared by all ranks nor be repeated."""
    if event not in EVENTS:
        return None
    if event == "open" and (isinstance(args[0], int) or args[0] == os.devnull or not args[2] & os.O_ACCMODE):
        return None
    if event == "mmap.__new__" and args[0] != -1:  # the map of a file keeps a descriptor
        return None
    if event == "os.mkdir" and installation.version(args[0]):
        return None
    if event == "sqlite3.connect" and args[0] == ":memory:":
        return None
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        file = frame.f_code.co_filename
        is_query = (file.endswith(_QUERY_FILES) and "-packages/" not in file) or frame.f_code.co_name in _QUERY_CALLS
        if is_query or file == stacks.__file__:  # every rank opens the file for its stacks
            return None
        frame = frame.f_back  # type: ignore[assignment]
    track(False)
    return EVENTS[event]


def process_state() -> dict[str, object]:
    """A snapshot of the process. Each key describes what an import has done if it changes that value."""
    return {
        "starts a thread": _thread._count(),
        "keeps a file or socket open": linux.names_in("/proc/self/fd"),
        "keeps a child process": _has_children(),
        "handles a signal": (list(map(_signal.getsignal, range(1, 32))), _signal.getitimer(_signal.ITIMER_REAL)[0] > 0),
        "blocks a signal": _signal.pthread_sigmask(_signal.SIG_BLOCK, ()),
        "changes the working folder": installation.version(".", listed=False),
        "replaces a standard stream": (sys.stdin, sys.stdout, sys.stderr),
        "changes the process's settings": (
            *(linux.umask(), os.sched_getaffinity(0), os.nice(0), _locale.setlocale(_locale.LC_ALL)),
            *(sys.getrecursionlimit(), sys.getdlopenflags(), sys.getswitchinterval(), gc.isenabled()),
            *(gc.get_threshold(), getattr(sys, "get_int_max_str_digits", int)()),
            [getattr(sys.stdout, name, None) for name in ("encoding", "errors", "line_buffering")],
        ),
        **{f"changes the settings of {name.lstrip('_')}": _unusual_settings(name) for name in _SETTINGS},
        _SHARES_MEMORY: _locks_between_processes(),
    }


def _unusual_settings(name: str) -> object:
    read, usual = _SETTINGS[name]
    try:
        settings = read(sys.modules[name])
    except Exception:  # it has not been imported, or not yet in full, or is another package of that name
        return None
    return None if settings == usual else settings


def _locks_between_processes() -> int:
    """Count multiprocessing's live locks, each of which is in its registry of things to reset after a fork."""
    modules = (sys.modules.get(f"{package}.util") for package in ("multiprocessing", "multiprocess", "billiard"))
    return sum(
        hasattr(thing, "_semlock")
        for module in modules
        for thing in list(getattr(module, "_afterfork_registry", {}).values())
    )


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def of_native_code(path: str, rank_variables: Collection[str]) -> str | None:
    """Why a small library may not be shareable, judged by the names in it. No hook sees what C code calls."""
    try:
        with open(path, "rb") as file:
            content = file.read(_SMALL)
    except OSError:
        return None
    if len(content) == _SMALL:
        return None
    variables = {f"may read {name} from C": [b"\0%s\0" % name.encode()] for name in rank_variables}
    searched = {**_IN_NATIVE_CODE, **(variables if b"getenv\0" in content else {})}
    return next((why for why, names in searched.items() if any(name in content for name in names)), None)


def names_in_library(path: str, names: Collection[bytes]) -> set[bytes]:
    found, last = set(), b""
    try:
        with open(path, "rb") as file:
            while piece := file.read(1 << 22):
                found |= {name for name in names if name in last[-256:] + piece}
                last = piece
    except OSError:  # it has been replaced, so anything may be in it
        return set(names)
    return found
