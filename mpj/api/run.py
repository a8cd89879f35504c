"""`mpj.run`: call a function on each rank of a new job. Keywords become flags, and a warm server runs the job."""

import os
import pickle
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, Literal, TypeVar

import cloudpickle

from mpj.api.server_call import Call
from mpj.core.errors import BROKEN, USAGE
from mpj.launcher.options.flags import BY_SPELLING, FROM_PEERS
from mpj.rank.sharing.scan import SETTING_NAMES

_T = TypeVar("_T")
_HEAVY = ("numpy", "scipy", "scipy.linalg", "scipy.sparse", "scipy.stats", "pandas")
# These make sense only on a command line.
_NO_KEYWORD = {
    "help",
    "version",
    "dry_run",
    "config_file",
    "entry",
    "listen",
    "stdin",
    "pty",
    "debug_rank",
    "detach",
    "array",
}


class JobError(Exception):
    """A job has failed. `rank`, `host` and `traceback` are None if no rank caused it."""

    __module__ = "mpj"

    def __init__(
        self, message: str, status: int, rank: int | None = None, host: str | None = None, traceback: str | None = None
    ) -> None:
        super().__init__(message, status, rank, host, traceback)
        self.status = status
        self.rank = rank
        self.host = host
        self.traceback = traceback
        self._ranks: list[dict[str, Any]] = []

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.args[0], self.traceback])).rstrip()


def run(
    func: Callable[..., _T],
    /,
    *args: Any,
    n: int | None = None,
    mode: Literal["process", "thread"] = "process",
    hosts: str | Sequence[str] | None = None,
    timeout: float | None = None,
    **options: Any,
) -> list[_T]:
    """Call `func(*args)` on `n` ranks, 4 unless a `conf` says, and return their values in rank order.

    Any other keyword is a flag of mpjrun, such as `tag_output=True` or `ship="."`; `env` is a dict of variables.
    Raises JobError if the job fails, and ValueError or TypeError for a bad option.
    """
    if not callable(func):
        raise TypeError(f"the first argument must be a function, not {type(func).__name__}")
    size = 4 if n is None and "conf" not in options else n
    return call(func, args, {"n": size, "mode": mode, "hosts": hosts, "timeout": timeout, **options})


def call(func: Callable[..., _T], args: Sequence[Any], options: dict[str, Any], *preload: str) -> list[_T]:
    # What the caller has imported is safe to import again, and the function is likely to need it.
    imports = [*(name for name in _HEAVY if name in sys.modules), *preload, "cloudpickle", "mpi4py.MPI"]
    caller = os.path.basename("".join(sys.argv[:1])) or "python"
    if not preload and _may_change_settings(func):  # its source cannot be scanned, so what it imports is not shared
        imports, caller = ["cloudpickle"], ""
    words = [word for name, value in options.items() for word in _flag_words(name, value)]
    name = ascii(getattr(func, "__qualname__", type(func).__name__))[1:-1]
    with tempfile.TemporaryFile() as pickled:
        try:
            pickle.dump(_import_path(bool(options.get("install") or options.get("requirements"))), pickled)
            cloudpickle.dump((func, args), pickled)
            pickled.flush()
        except OSError as error:  # a full disk, whose error names no path
            error.filename = error.filename or tempfile.gettempdir()
            pickled.raw.close()  # or closing would flush again, and raise a second error
            raise
        with Call(f"mpj.run({name})", [*words, "--stdin=none", f"{','.join(imports)}:{caller}"], pickled) as job:
            report = job.finish()
    if not report or report["status"]:
        raise _error(report)
    attempt, size = report["attempt"], options["n"] or len(report["ranks"])  # any further ranks were spawned
    return [pickle.loads(job.values.pop((attempt, rank), b"") or pickle.dumps(None)) for rank in range(size)]


def _import_path(installs: bool) -> list[str]:
    """Where the ranks look first. Our installed packages must not hide those of the job's own environment."""
    folders = [os.path.abspath(folder) for folder in sys.path if isinstance(folder, str)]
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")) if installs else ()
    return [folder for folder in folders if not folder.startswith(installed)]


def _may_change_settings(func: object) -> bool:
    """Whether its code, or that of the `__main__` functions that it uses, has any of the SETTING_NAMES."""
    functions, names = [getattr(func, "func", func)], set[str]()
    for function in (function for function in functions if isinstance(function, FunctionType)):
        codes = [function.__code__]
        for code in codes:
            codes += (constant for constant in code.co_consts if isinstance(constant, CodeType))
            used = [function.__globals__.get(name) for name in set(code.co_names) - names]
            functions += (each for each in used if isinstance(each, FunctionType) and each.__module__ == "__main__")
            names.update(code.co_names)
    return not names.isdisjoint(SETTING_NAMES)


def _flag_words(name: str, value: Any) -> Iterator[str]:
    spelling = "x" if name == "env" else name.rstrip("_").replace("_", "-")
    if not (flag := BY_SPELLING.get(spelling)) or flag.name in _NO_KEYWORD or flag in FROM_PEERS:
        raise TypeError(f"mpj.run() has no option {name!r}; to pass it to the function, use functools.partial")
    if value is False and name == "warm":
        yield "--no-warm"
    if value is None or value is False:
        return
    if value is True and (not flag.value or flag.name == "ship"):
        yield f"--{spelling}" + ("=." if flag.value else "")
    elif isinstance(value, Mapping):
        yield from (f"--{spelling}={key}={item}" for key, item in value.items())
    elif isinstance(value, list | tuple | range | set) and not flag.multiple:
        yield f"--{spelling}={','.join(map(str, value))}"
    else:
        yield from (f"--{spelling}={item}" for item in (value if isinstance(value, list | tuple | set) else [value]))


def _error(report: dict[str, Any] | None) -> Exception:
    if not report:
        return JobError("the job's coordinator was killed", BROKEN)
    if report["status"] == USAGE and not report["ranks"]:
        return ValueError(report["cause"])
    message = "\n".join([report["cause"].replace(" (traceback above)", ""), report["details"]]).rstrip()
    rank = {} if report["failed_rank"] is None else report["ranks"][report["failed_rank"]]
    error = JobError(message, report["status"], rank.get("rank"), rank.get("host"), rank.get("traceback"))
    error._ranks = report["ranks"]
    return error
