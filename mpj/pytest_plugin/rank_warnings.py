"""Bring the warnings that a test gives in its ranks to pytest's summary, each one once."""

import sys
import threading
import warnings
from typing import Any

import pytest

from mpj.pytest_plugin.channel import Client

_first_thread = threading.Lock()


def forward(client: Client, threads: bool) -> None:
    """In a rank, send each warning at once. pytest would keep it until teardown, which a rank may not live to see."""
    if threads and not _first_thread.acquire(blocking=False):
        return
    sent = set()

    def show(message: object, category: type, filename: str, lineno: int, *_: Any, **__: Any) -> None:
        classes = tuple((each.__module__, each.__name__) for each in category.__mro__)
        if (warning := (str(filename), lineno, str(message), classes)) not in sent:
            sent.add(warning)
            caller = sys._getframe()
            while caller.f_back and caller.f_code.co_filename != filename:
                caller = caller.f_back
            client.tell("warning", *warning, str(caller.f_globals.get("__name__")))

    warnings.showwarning = show
    if threads:  # they share the filters, so `record` applies the test's own
        for category in (DeprecationWarning, PendingDeprecationWarning):
            warnings.simplefilter("default", category)


def record(item: pytest.Item, received: list[tuple[Any, ...]], threads: bool) -> None:
    """In the user's pytest, report what the ranks have sent."""
    for filename, lineno, text, classes, module in sorted(set(received)):
        # Importing the warning's module might start MPI here, so one that is not loaded is named under its base class.
        found = (getattr(sys.modules.get(home), name, None) for home, name in classes)
        category = next(each for each in found if isinstance(each, type) and issubclass(each, Warning))
        if threads and _is_ignored(text, category, module, lineno):
            continue
        if category.__name__ != (name := classes[0][1]):
            text = f"{name}: {text}"
        message = warnings.WarningMessage(text, category, filename, lineno)
        details = {"warning_message": message, "when": "runtest", "nodeid": item.nodeid, "location": None}
        item.ihook.pytest_warning_recorded.call_historic(kwargs=details)


def _is_ignored(text: str, category: type[Warning], module: str, lineno: int) -> bool:
    with warnings.catch_warnings(record=True) as shown:
        try:
            warnings.warn_explicit(text, category, module, lineno, module)
        except Exception:  # a filter says "error", which it is too late for
            return False
    return not shown
