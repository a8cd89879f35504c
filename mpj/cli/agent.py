"""The process that runs jobs for `mpj.run`, so that the caller needs no fork, event loop or signal handler.

It lives as long as its caller, keeps warm templates, and forks a coordinator for each call. A call is one byte with
four descriptors: its socket, the pickled function, and the pipes for standard output and error.
"""

import asyncio
import contextlib
import json
import os
import signal
import socket
import sys
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

import mpj.daemon.keeping
import mpj.daemon.shepherd
import mpj.launcher.control  # noqa: F401  (imported once here, not in each job)
from mpj.core.calls import PIECE, REPORT
from mpj.core.errors import BROKEN, Refusal, printable, reason
from mpj.core.spec import Parcel
from mpj.core.views import Report
from mpj.daemon import keeper_link
from mpj.launcher import allocations
from mpj.launcher.command import command_line, to_placement, to_request
from mpj.launcher.coordinator import Coordinator
from mpj.launcher.foreground import Run
from mpj.warm.forking import ForkingServer
from mpj.warm.templates import Templates


async def _serve(calls: socket.socket) -> None:
    loop, forks = asyncio.get_running_loop(), ForkingServer(keeper_link.spawn)
    closed = asyncio.Event()

    def take_call() -> None:
        _, fds, _, _ = socket.recv_fds(calls, 1, 4)
        for fd in fds:
            os.set_inheritable(fd, False)
        if not fds:
            closed.set()
        else:
            forks.fork(lambda: _coordinate(fds, forks.templates), fds)
        for fd in fds:
            os.close(fd)

    loop.add_reader(calls, take_call)
    await closed.wait()
    forks.templates.clear()


def _coordinate(fds: list[int], templates: Templates) -> NoReturn:
    try:
        for number, fd in enumerate(fds[2:], 1):
            os.dup2(fd, number)
            os.close(fd)
        caller = socket.socket(fileno=fds[0])
        try:
            report = _run(json.loads(caller.makefile("rb").readline()), caller, fds[1], templates)
        except Refusal as refusal:
            report = Report(job_id="", command="", status=refusal.status, cause=refusal.message)
        except OSError as error:
            report = Report(job_id="", command="", status=BROKEN, cause=printable(reason(error)))
        text = msgspec.json.encode(report)
        with contextlib.suppress(OSError):
            caller.sendall(PIECE.pack(0, REPORT, len(text)) + text)
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _run(call: dict[str, Any], caller: socket.socket, pickled: int, templates: Templates) -> Report:
    async def end_with_caller(coordinator: Coordinator) -> None:
        """It hangs up when it is interrupted, and when it dies."""
        loop, gone = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(caller, gone.set)
        try:
            await gone.wait()
        finally:
            loop.remove_reader(caller)
        coordinator.interrupt(signal.SIGTERM)

    os.environ.clear()
    os.environ.update(call["environ"])
    os.chdir(call["cwd"])
    line = command_line.parse(call["words"])
    request = to_request.build(line, to_placement.build(line, allocations.find(os.environ)))
    parcel = Parcel(call["name"], "call", os.fstat(pickled).st_size)
    request = replace(
        request,
        spec=replace(request.spec, call=parcel, umask=call["umask"]),
        parcels=request.parcels | {parcel.digest: os.fdopen(pickled, "rb")},
        display=replace(request.display, values=caller.fileno()),
    )
    if line.flags.queue:
        from mpj.scheduler import submission

        return submission.run(line.flags, request, [end_with_caller], caller.fileno()).report()
    return Run(request, [end_with_caller], templates).as_launcher().report()


if __name__ == "__main__":
    os.set_inheritable(fd := int(sys.argv[1]), False)
    asyncio.new_event_loop().run_until_complete(_serve(socket.socket(fileno=fd)))
    os._exit(0)
