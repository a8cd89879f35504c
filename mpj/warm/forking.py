"""The forking server: a process that has made its imports once, and forks a child for each job.

It runs in its owner's event loop, and must start no thread. Its owner says how jobs arrive and what a child does.
"""

import asyncio
import contextlib
import gc
import os
import signal
from collections.abc import Callable, Iterable

from mpj.host import linux
from mpj.warm import child
from mpj.warm.templates import Spawn, Templates


class ForkingServer:
    def __init__(self, spawn: Spawn, on_end: Callable[[int, int], None] = lambda *_: None) -> None:
        """`on_end` is given the pid and the wait status of each job's process that has ended."""
        self.templates = Templates(spawn)
        self.jobs: set[int] = set()  # unreaped, so the pids are still theirs
        self._on_end = on_end
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self.refresh)
        gc.freeze()

    def fork(self, job: Callable[[], object], keep: Iterable[int] = ()) -> int:
        """Run `job` in a new session, with only the standard streams, the templates and the descriptors to `keep`."""

        def run() -> None:
            linux.close_all_but([*keep, *self.templates.descriptors()])
            job()

        self.refresh()
        if not (pid := os.fork()):
            child.run_and_exit(run)
        self.jobs.add(pid)
        return pid

    def refresh(self) -> None:
        """Reap the children that have ended, and start the templates that jobs have requested."""
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = found
                self.templates.child_changed(pid, status)
                if pid in self.jobs and not os.WIFSTOPPED(status):
                    self.jobs.remove(pid)
                    self._on_end(pid, status)
        self.templates.serve_requests()
