"""Run blocking work beside the event loop, so that heartbeats go on."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


async def in_thread(task: Callable[[threading.Event], _T]) -> _T:
    """Run `task` in a thread. On cancellation, set its event, and wait for it to return."""
    stop = threading.Event()
    work = asyncio.ensure_future(asyncio.to_thread(task, stop))
    try:
        return await asyncio.shield(work)
    finally:  # so that a folder is removed only after the last write to it
        stop.set()
        await asyncio.gather(work, return_exceptions=True)
