"""The ranks of this process, and which of them the running thread belongs to."""

from __future__ import annotations

import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, Callable, TypeVar

    T = TypeVar("T")

local: dict[int, Rank] = {}  # by number, lowest first
node_of: list[int] = []  # every rank's node


class Rank:
    def __init__(
        self, number: int, section: int, program: list[str], env: dict[str, str], cpus: list[int], reads_input: bool
    ) -> None:
        self.number = number
        self.section = section
        self.program = program
        self.env = env  # the variables that differ between ranks
        self.cpus = cpus
        self.reads_input = reads_input
        self.modules: dict[str, ModuleType] = {"__main__": type(threading)("__main__")}
        self.threads = 0  # how many are alive
        self.thread_id = 0  # of the first, while it runs the program
        self._own: dict[object, Any] = {}

    def own(self, key: object, make: Callable[[], T]) -> T:
        """This rank's own copy of something, made at its first use."""
        try:
            return self._own[key]  # type: ignore[no-any-return]
        except KeyError:
            return self._own.setdefault(key, make())  # type: ignore[no-any-return]


class _Running(threading.local):
    rank: Rank | None = None
    library: str | None = None  # the shared module that this thread is importing


running = _Running()


def current() -> Rank:
    """For a thread that is nobody's, such as the process's main one, this is the first rank."""
    return running.rank or next(iter(local.values()))


def unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(f"{what} does not work with ranks as threads; use --mode process")
