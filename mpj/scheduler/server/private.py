"""The scheduler of one DRMAA session: `python -m mpj.scheduler.server.private FOLDER`. It opens no TCP port.

It exits when no client is connected and all jobs left are held. Its folder stays only if a job has yet to be reaped.
"""

import asyncio
import contextlib
import os
import shutil
import sys
import time

from mpj.core.errors import UserError
from mpj.scheduler.folder import Folder, try_lock
from mpj.scheduler.server.reload import Config
from mpj.scheduler.server.service import Scheduler

_FIRST_CALL_SECONDS = 30


async def _serve(folder: Folder) -> None:
    def end_if_idle() -> None:
        if not handlers.connections and all(job.state == "held" for job in handlers.queue.jobs.values()):
            scheduler.stopping.set()

    try:
        scheduler = Scheduler(folder, config := Config(None))
    except UserError:
        if try_lock(folder.path / "lock") is None:  # an earlier one has yet to end
            return
        raise
    handlers = scheduler.handlers
    handlers.on_maybe_idle = end_if_idle
    asyncio.get_running_loop().call_later(_FIRST_CALL_SECONDS, end_if_idle)
    _remove_stale_sessions(folder, config.settings.keep_days)
    await scheduler.run(None)
    if not handlers.queue.store.first_unreaped(folder.path.name):
        shutil.rmtree(folder.path, ignore_errors=True)


def _remove_stale_sessions(own: Folder, days: float) -> None:
    for path in own.path.parent.iterdir():
        with contextlib.suppress(OSError, ValueError):
            old = max(file.stat().st_mtime for file in path.iterdir()) < time.time() - days * 86400
            if old and (lock := try_lock(path / "lock")) is not None:
                shutil.rmtree(path)
                os.close(lock)


if __name__ == "__main__":
    os.chdir("/")
    asyncio.new_event_loop().run_until_complete(_serve(Folder(sys.argv[1])))
    os._exit(0)
