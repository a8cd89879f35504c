"""`mpiexec -pmi_args PORT INTERFACE KEY PID`, which MPICH runs when a process that has no launcher wants to spawn.

That process, the singleton, already runs. So the job's rank 0 is a stand-in that relays its PMI connection.
"""

import contextlib
import json
import os
import signal
import socket
import stat
import sys
import tempfile
from collections.abc import Callable

from mpj.core.errors import UserError
from mpj.daemon.pmi import singleton_relay
from mpj.host import cleanup, linux

_GRACE = 3


def serve(words: list[str], run: Callable[[list[str]], int]) -> int:
    """Run the job with `run`, which raises nothing. If it fails, end the singleton, which would wait for ever."""
    *flags, _, port, _, _, pid = words
    if not (port.isdecimal() and pid.isdecimal() and _is_us(int(pid)) and _holds_port(int(port))):
        raise UserError("-pmi_args is for MPICH itself, which gives its own port and process id")
    singleton = linux.Process(linux.Process(int(pid)).parent)  # MPICH names the child that it has forked
    files = singleton.files()
    relay = [sys.executable, "-P", singleton_relay.__file__, os.uname().nodename, port]
    with tempfile.TemporaryFile() as report:
        flags += ["--no-preload", "--stdin", "none", "--report", f"/proc/self/fd/{report.fileno()}", "-n", "1"]
        status = run([*flags, *relay])
        ranks = json.loads(report.read() or "{}").get("ranks")
    has_left = ranks and ranks[0]["status"] == 0  # after MPI_Finalize, it is no longer the job's
    if status and not singleton.runs():
        cleanup.remove_segments(files)
    elif status and not has_left:
        cleanup.terminate([singleton])
        if not cleanup.wait_for(lambda: not singleton.runs(), _GRACE):
            singleton.send(signal.SIGKILL)
    return status


def _holds_port(port: int) -> bool:
    """Whether we have inherited the socket on which a singleton waits. Nothing else is taken for one, and ended."""
    for fd in linux.names_in("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(int(fd)).st_mode):
                with socket.socket(fileno=os.dup(int(fd))) as sock:
                    if sock.getsockname()[1:2] == (port,):
                        return True
    return False


def _is_us(pid: int) -> bool:
    """An ancestor counts too, since `mpiexec` may be a script that runs us."""
    ancestor = os.getpid()
    while ancestor not in (0, pid):
        ancestor = linux.Process(ancestor).parent
    return ancestor > 0
