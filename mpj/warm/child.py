"""The life of a process that is forked for one job. It imports no asyncio, since a cold start uses it too."""

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from mpj.core.errors import BROKEN


def run_and_exit(job: Callable[[], object]) -> NoReturn:
    """Run `job` in a new session, without the parent's signal handlers, and never return into the parent's code."""
    try:
        gc.freeze()  # the parent's objects must never close their descriptors' numbers here
        with contextlib.suppress(PermissionError):  # sshd has already made its command a session leader
            os.setsid()
        signal.set_wakeup_fd(-1)
        for signum in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
            signal.signal(signum, signal.SIG_DFL)
        job()
        os._exit(0)
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(BROKEN)
