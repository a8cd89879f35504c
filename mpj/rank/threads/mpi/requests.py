"""MPI.Request and MPI.Prequest."""

from __future__ import annotations

import time

from .. import waiting
from .base import error, real
from .handles import Handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    Requests = Sequence["Request"]


class _Operation:
    """`land` puts a collective's result in place. `restart` begins a persistent operation again."""

    def __init__(self, pending: waiting.Pending | None, land: Callable[[], None] | None = None) -> None:
        self.pending = pending
        self.land = land
        self.restart: Callable[[], Request] | None = None


def request(pending: waiting.Pending, land: Callable[[], None] | None = None) -> Request:
    return Request._of(_Operation(pending, land))  # type: ignore[no-any-return]


def persistent(start: Callable[[], Request]) -> Prequest:
    operation = _Operation(None)
    operation.restart = start
    return Prequest._of(operation)  # type: ignore[no-any-return]


def give_way() -> None:
    """A rank that polls must let the others run."""
    time.sleep(0)


def _clear(status: Any) -> None:
    if status is not None:
        status.source, status.tag, status.error = real.ANY_SOURCE, real.ANY_TAG, real.SUCCESS
        status.Set_elements(real.BYTE, 0)
        status.Set_cancelled(False)


def _status_for(statuses: list[Any] | None, index: int) -> Any:
    while isinstance(statuses, list) and len(statuses) <= index:
        statuses.append(real.Status())
    return statuses[index] if statuses and index < len(statuses) else None


def _active(requests: Requests) -> dict[int, waiting.Pending]:
    return {index: pending for index, request in enumerate(requests) if (pending := request._pending())}


def _ready(requests: Requests, block: bool) -> list[int] | None:
    """Those that are done; None if none is active."""
    if not (active := _active(requests)):
        return None
    if block:
        waiting.wait(*active.values())
    if not (ready := [index for index, pending in active.items() if pending.done]):
        give_way()
    return ready


def _any(requests: Requests, status: Any, block: bool, how: str) -> tuple[int, bool, Any]:
    if (ready := _ready(requests, block)) is None:
        _clear(status)
    if not ready:
        return real.UNDEFINED, ready is None, None
    return ready[0], True, requests[ready[0]]._collect(status, how)


def _some(requests: Requests, statuses: list[Any] | None, block: bool, how: str) -> tuple[Any, Any]:
    ready = _ready(requests, block)
    return (None, None) if ready is None else (ready, _collect([requests[index] for index in ready], statuses, how))


def _all(requests: Requests, statuses: list[Any] | None, block: bool, how: str) -> list[Any] | None:
    for pending in _active(requests).values():
        if block:
            waiting.wait(pending)
        elif not pending.done:
            give_way()
            return None
    return _collect(requests, statuses, how)


def _collect(requests: Requests, statuses: list[Any] | None, how: str) -> list[Any]:
    values, failed = [], False
    for index, request in enumerate(requests):
        status, code = _status_for(statuses, index), real.SUCCESS
        try:
            values.append(request._collect(status, how))
        except real.Exception as fault:
            failed, code = True, fault.error_code
        if status is not None:
            status.error = code
    if failed:
        raise error("IN_STATUS")
    return values


class Request(Handle):
    """The helpers' `how` is `end`; `load`, which also gives the object; or `look`, which leaves it active."""

    _target: _Operation | None

    def _pending(self) -> waiting.Pending | None:
        return self._target.pending if self._target else None

    def _collect(self, status: Any, how: str) -> Any:
        operation, pending = self._target, self._pending()
        if not (operation and pending):
            return _clear(status)
        if how != "look":
            operation.pending = None
            self._target = operation if operation.restart else None
        land, operation.land = operation.land, None
        if land:
            land()
        pending.report(status)
        return pending.value() if how == "load" else None

    def Wait(self, status: Any = None) -> bool:
        if pending := self._pending():
            waiting.wait(pending)
        self._collect(status, "end")
        return True

    def wait(self, status: Any = None) -> Any:
        return _any([self], status, True, "load")[2]

    def Test(self, status: Any = None) -> bool:
        return _any([self], status, False, "end")[1]

    def test(self, status: Any = None) -> tuple[bool, Any]:
        return _any([self], status, False, "load")[1:]

    def Get_status(self, status: Any = None) -> bool:
        return _any([self], status, False, "look")[1]

    @staticmethod
    def Waitany(requests: Requests, status: Any = None) -> int:
        return _any(requests, status, True, "end")[0]

    @staticmethod
    def waitany(requests: Requests, status: Any = None) -> tuple[int, Any]:
        index, _, value = _any(requests, status, True, "load")
        return index, value

    @staticmethod
    def Testany(requests: Requests, status: Any = None) -> tuple[int, bool]:
        return _any(requests, status, False, "end")[:2]

    @staticmethod
    def testany(requests: Requests, status: Any = None) -> tuple[int, bool, Any]:
        return _any(requests, status, False, "load")

    @staticmethod
    def Get_status_any(requests: Requests, status: Any = None) -> tuple[int, bool]:
        return _any(requests, status, False, "look")[:2]

    @staticmethod
    def Waitall(requests: Requests, statuses: list[Any] | None = None) -> bool:
        return _all(requests, statuses, True, "end") is not None

    @staticmethod
    def waitall(requests: Requests, statuses: list[Any] | None = None) -> list[Any] | None:
        return _all(requests, statuses, True, "load")

    @staticmethod
    def Testall(requests: Requests, statuses: list[Any] | None = None) -> bool:
        return _all(requests, statuses, False, "end") is not None

    @staticmethod
    def testall(requests: Requests, statuses: list[Any] | None = None) -> tuple[bool, list[Any] | None]:
        values = _all(requests, statuses, False, "load")
        return values is not None, values

    @staticmethod
    def Get_status_all(requests: Requests, statuses: list[Any] | None = None) -> bool:
        return _all(requests, statuses, False, "look") is not None

    @staticmethod
    def Waitsome(requests: Requests, statuses: list[Any] | None = None) -> Any:
        return _some(requests, statuses, True, "end")[0]

    @staticmethod
    def waitsome(requests: Requests, statuses: list[Any] | None = None) -> tuple[Any, Any]:
        return _some(requests, statuses, True, "load")

    @staticmethod
    def Testsome(requests: Requests, statuses: list[Any] | None = None) -> Any:
        return _some(requests, statuses, False, "end")[0]

    @staticmethod
    def testsome(requests: Requests, statuses: list[Any] | None = None) -> tuple[Any, Any]:
        return _some(requests, statuses, False, "load")

    @staticmethod
    def Get_status_some(requests: Requests, statuses: list[Any] | None = None) -> Any:
        return _some(requests, statuses, False, "look")[0]

    def Cancel(self) -> None:
        if not (pending := self._pending()):
            raise error("REQUEST")
        pending.cancel()

    def Free(self) -> None:
        if not self:
            raise error("REQUEST")
        self._target = None

    def free(self) -> None:
        self._target = None

    cancel, get_status = Cancel, Get_status
    get_status_any, get_status_all, get_status_some = Get_status_any, Get_status_all, Get_status_some


class Prequest(Request):
    def Start(self) -> None:
        operation = self._target
        if not (operation and operation.restart) or operation.pending:
            raise error("REQUEST")
        started = operation.restart()._target
        assert started
        operation.pending, operation.land = started.pending, started.land

    @staticmethod
    def Startall(requests: Sequence[Prequest]) -> None:
        for request in requests:
            request.Start()
