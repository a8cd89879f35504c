"""Each rank's own standard streams, `sys.argv` and `sys.excepthook`.

The node's first rank has the process's descriptors. Any other gets a pipe when it first writes, and hands the
far end to the shepherd, which from there treats it as any rank's.
"""

from __future__ import annotations

import io
import os
import sys
import threading
from types import ModuleType

from ..hooks import failure, notes
from . import ranks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_NAMES = ("stdin", "stdout", "stderr")
_process_streams: list[Any] = []


class _StreamProxy:
    """Forwards to the calling rank's stream, so that a shared library may keep a reference to it."""

    def __init__(self, find: Callable[[], Any]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Any:
        return getattr(self._find(), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._find())

    def write(self, text: str) -> Any:
        stream = self._find()
        return None if stream is None else stream.write(text)

    def flush(self) -> None:
        if (stream := self._find()) is not None:
            stream.flush()

    def __iter__(self) -> Any:
        return iter(self._find())

    def __next__(self) -> Any:
        return next(self._find())

    def __enter__(self) -> Any:
        return self._find().__enter__()

    def __exit__(self, *details: object) -> Any:
        return self._find().__exit__(*details)


class _Sys(ModuleType):
    def __getattr__(self, name: str) -> Any:  # with this, Python 3.14 does not look past the properties
        raise AttributeError(f"module 'sys' has no attribute {name!r}")


def install() -> None:
    _process_streams[:] = sys.stdin, sys.stdout, sys.stderr
    for number, name in enumerate(_NAMES):
        _install_stream(number, name)
    _per_rank("argv", lambda: _first_argv(vars(sys)["argv"]))
    hook = sys.excepthook
    _per_rank("excepthook", lambda: hook)
    sys.__class__ = _Sys
    os.register_at_fork(before=_open_for_child)


def flush(rank: ranks.Rank) -> None:
    overrides = rank.sys_overrides
    failure.flush(filter(None, [overrides.get("stdout"), overrides.get("stderr"), *rank.streams.values()]))


def flush_all() -> None:
    for rank in ranks.local.values():
        flush(rank)


def _install_stream(number: int, name: str) -> None:
    own = _StreamProxy(lambda: _own(number))
    setattr(sys, f"__{name}__", own)
    setattr(sys, name, _StreamProxy(lambda: getattr(sys, name)))  # C code, such as print, reads the module's dict
    _per_rank(name, lambda: own)


def _per_rank(name: str, default: Callable[[], object]) -> None:
    def get(_: object) -> object:
        overrides = ranks.current().sys_overrides
        return overrides[name] if name in overrides else default()

    def put(_: object, value: object) -> None:
        overrides = ranks.current().sys_overrides
        if value is vars(sys)[name]:  # unittest.mock puts back what it found in the dict
            overrides.pop(name, None)
        else:
            overrides[name] = value
            if name == "argv":
                _first_argv(value)

    setattr(_Sys, name, property(get, put))


def _first_argv(argv: object) -> object:
    return ranks.current().own("argv", lambda: argv)


def _own(number: int) -> Any:
    rank = ranks.current()
    if number not in rank.streams:
        with rank.own(_open, threading.RLock):
            if number not in rank.streams:
                rank.streams[number] = _open(rank, number)
    return rank.streams[number]


def _open(rank: ranks.Rank, number: int) -> Any:
    model = _process_streams[number]
    if number == 0:
        return model if rank.reads_input else open(os.devnull, encoding=model.encoding)
    if rank.number == next(iter(ranks.local)):
        return model
    binary: Any = open(notes.open_stream(number), "wb", 0 if model.write_through else -1, closefd=False)  # noqa: SIM115
    getattr(binary, "raw", binary).name = model.name
    return io.TextIOWrapper(binary, model.encoding, model.errors, "\n", True, model.write_through)


def _open_for_child() -> None:
    """Open the rank's pipes before a fork, since the child cannot hand them to the shepherd."""
    for number in (1, 2):
        _own(number)
