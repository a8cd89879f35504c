"""Raise KeyboardInterrupt on a rank of `mpj.World`, but only in the call for which it was meant.

A signal carries no data, and it may come before its call has arrived or after that has ended. So the shepherd writes
the call's number to a file before it sends SIGINT. A SIGINT with no new number is somebody else's: it interrupts the
present call, and does nothing to an idle rank.
"""

from __future__ import annotations

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, TypeVar

    _T = TypeVar("_T")

NUMBER_FILE = "interrupt"  # in the scratch folder: the number of the last call to be interrupted, in 8 bytes
_THREADS = "_mpj.rank.threads.signals"  # which is loaded only where ranks are threads
_NO_CALL = 0  # calls are numbered from 1


class CallInterrupts:
    def __init__(self, scratch: str) -> None:
        self._file = os.path.join(scratch, NUMBER_FILE)
        self._pid = os.getpid()
        self._thread = _thread.get_ident()
        self._call = _NO_CALL  # the one that runs
        self._due = _NO_CALL  # the call that has yet to be interrupted
        self._last_read = _NO_CALL
        self._allowed = False
        self._signalled = False

    def run(self, call: int, work: Callable[[], _T]) -> _T:
        """Do the work of the call with this number. No KeyboardInterrupt comes once this has ended."""
        self._call = call
        try:
            try:
                self._allow()
                return work()
            finally:
                self._forbid()
        finally:
            self._forbid()  # the first may itself have been interrupted
            self._call = _NO_CALL

    def shield(self, work: Callable[[], None]) -> None:
        """Do a part of a call that must not be cut short. An interrupt comes after it."""
        if not self._allowed or _thread.get_ident() != self._thread:
            work()
            return
        try:
            self._forbid()
            work()
        finally:
            self._allow()

    def on_signal(self, *_: object) -> None:
        if os.getpid() != self._pid:  # a process that a call has forked
            raise KeyboardInterrupt
        self._signalled = True
        number = self._read_number()
        if number > self._last_read:
            self._last_read = self._due = number
        else:
            self._due = max(self._due, self._call)
        self._raise_if_due()

    def _allow(self) -> None:
        self._allowed = True
        self._raise_if_due()

    def _forbid(self) -> None:
        self._allowed = False
        if self._signalled and _THREADS in sys.modules and os.getpid() == self._pid:
            self._signalled = False
            sys.modules[_THREADS].settle()  # the handler runs in another thread, and may be about to raise

    def _raise_if_due(self) -> None:
        if self._allowed and self._due == self._call:
            self._due = _NO_CALL
            raise KeyboardInterrupt

    def _read_number(self) -> int:
        try:
            fd = os.open(self._file, os.O_RDONLY)
        except OSError:
            return _NO_CALL
        try:
            return int.from_bytes(os.read(fd, 8), "big")
        finally:
            os.close(fd)
