"""A warm template: an interpreter that has made a job's imports, and forks keepers for later jobs.

It never sees a job. Such a keeper is not its shepherd's descendant, so a *guardian* is forked first, to be
its parent: it adopts the ranks and ends them if the keeper dies, and says how the keeper ended.
"""

from __future__ import annotations

import _socket
import os
import signal
import sys

from . import keeper, linux, preloading, sweep, wire


def serve(fd: int) -> list[str]:
    """Returns only in a forked rank, with the program that it is to run."""
    linux.signal_when_orphaned(signal.SIGTERM)
    requests = _socket.socket(fileno=fd)
    try:
        (_, imports), _ = wire.receive(requests)
        preloading.warm_up(imports["imports"])
        paths = [*sys.path, *filter(None, (getattr(module, "__file__", None) for module in sys.modules.values()))]
        paths += linux.Process(os.getpid()).files() - {""}
        paths = [path for path in paths if not path.startswith(("/dev/", "/proc/"))]
        versions = _versions(paths)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        requests.send(b"!")
        while True:
            _, (job, output) = wire.receive(requests)
            if _versions(paths) != versions:  # a package has been installed, upgraded or edited
                os._exit(0)
            if os.fork() == 0:
                requests.close()
                return _guard(job, output)
            os.close(job)
            os.close(output)
    except (EOFError, OSError, preloading.Doubt):
        os._exit(0)


def _versions(paths: list[str]) -> list[object]:
    versions: list[object] = []
    for path in paths:
        try:
            status = os.stat(path)
            versions.append((status.st_ino, status.st_ctime_ns))
        except OSError:
            versions.append(None)
    return versions


def _guard(job: int, output: int) -> list[str]:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    linux.adopt_orphans()
    for fd in (1, 2):
        os.dup2(output, fd)
    os.close(output)
    if not (pid := os.fork()):
        return keeper.serve(job)
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        os.kill(pid, signal.SIGCONT)  # its shepherd cannot
    sweep.end_processes(sweep.reap)
    wire.send(job, "ended", linux.exit_code(status))
    os._exit(0)
