"""MPI.Request and MPI.Prequest."""

from __future__ import annotations

import time

from .. import waiting
from .base import Handle, error, real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    Requests = Sequence["Request"]


class _Operation:
    """What a request refers to. `store` writes a collective's result, and `restart` starts a persistent one again."""

    def __init__(self, pending: waiting.Pending | None, store: Callable[[], None] | None = None) -> None:
        self.pending = pending
        self.store = store
        self.restart: Callable[[], Request] | None = None


def request(pending: waiting.Pending, store: Callable[[], None] | None = None) -> Request:
    return Request._of(_Operation(pending, store))  # type: ignore[no-any-return]


def persistent(start: Callable[[], Request]) -> Prequest:
    operation = _Operation(None)
    operation.restart = start
    return Prequest._of(operation)  # type: ignore[no-any-return]


def yield_gil() -> None:
    """Let other threads run, as a rank that polls must."""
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
    """The indices of the requests that are done, or None if none is active."""
    if not (active := _active(requests)):
        return None
    if block:
        waiting.wait(*active.values())
    if not (ready := [index for index, pending in active.items() if pending.done]):
        yield_gil()
    return ready


def _any(block: bool, how: str, requests: Requests, status: Any = None) -> tuple[int, bool, Any]:
    if (ready := _ready(requests, block)) is None:
        _clear(status)
    if not ready:
        return real.UNDEFINED, ready is None, None
    return ready[0], True, requests[ready[0]]._collect(status, how)


def _some(block: bool, how: str, requests: Requests, statuses: list[Any] | None = None) -> tuple[Any, Any]:
    ready = _ready(requests, block)
    return (None, None) if ready is None else (ready, _collect([requests[index] for index in ready], statuses, how))


def _all(block: bool, how: str, requests: Requests, statuses: list[Any] | None = None) -> tuple[bool, Any]:
    for pending in _active(requests).values():
        if block:
            waiting.wait(pending)
        elif not pending.done:
            yield_gil()
            return False, None
    return True, _collect(requests, statuses, how)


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


def _for_many(complete: Callable[..., Any], block: bool, how: str, result: Callable[..., Any]) -> Any:
    """Build a static method such as Waitany. `result` picks what it returns from what `complete` found."""

    def method(*args: Any, **kwargs: Any) -> Any:
        return result(*complete(block, how, *args, **kwargs))

    return staticmethod(method)


class Request(Handle):
    """In the helpers, `how` is `end` (complete it), `load` (also return its object) or `look` (leave it active)."""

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
        store, operation.store = operation.store, None
        if store:
            store()
        pending.report(status)
        return pending.value() if how == "load" else None

    def Wait(self, status: Any = None) -> bool:
        if pending := self._pending():
            waiting.wait(pending)
        self._collect(status, "end")
        return True

    def wait(self, status: Any = None) -> Any:
        return _any(True, "load", [self], status)[2]

    def Test(self, status: Any = None) -> bool:
        return _any(False, "end", [self], status)[1]

    def test(self, status: Any = None) -> tuple[bool, Any]:
        return _any(False, "load", [self], status)[1:]

    def Get_status(self, status: Any = None) -> bool:
        return _any(False, "look", [self], status)[1]

    Waitany = _for_many(_any, True, "end", lambda index, done, value: index)
    waitany = _for_many(_any, True, "load", lambda index, done, value: (index, value))
    Testany = _for_many(_any, False, "end", lambda index, done, value: (index, done))
    testany = _for_many(_any, False, "load", lambda index, done, value: (index, done, value))
    Get_status_any = _for_many(_any, False, "look", lambda index, done, value: (index, done))

    Waitall = _for_many(_all, True, "end", lambda done, values: done)
    waitall = _for_many(_all, True, "load", lambda done, values: values)
    Testall = _for_many(_all, False, "end", lambda done, values: done)
    testall = _for_many(_all, False, "load", lambda done, values: (done, values))
    Get_status_all = _for_many(_all, False, "look", lambda done, values: done)

    Waitsome = _for_many(_some, True, "end", lambda indices, values: indices)
    waitsome = _for_many(_some, True, "load", lambda indices, values: (indices, values))
    Testsome = _for_many(_some, False, "end", lambda indices, values: indices)
    testsome = _for_many(_some, False, "load", lambda indices, values: (indices, values))
    Get_status_some = _for_many(_some, False, "look", lambda indices, values: indices)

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
        operation.pending, operation.store = started.pending, started.store

    @staticmethod
    def Startall(requests: Sequence[Prequest]) -> None:
        for request in requests:
            request.Start()
