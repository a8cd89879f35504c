"""Block the optional imports of our dependencies, to start faster."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without(name: str) -> Iterator[None]:
    """Modules that are first imported in this block do without `name`, unless it has been loaded already.

    For our own commands only: asyncio that was imported without ssl can never speak TLS.
    """
    if name in sys.modules:
        yield
        return
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]
