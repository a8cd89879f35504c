"""One `mpj.run`, in a process that a warm server has forked, so that the caller needs no event loop or signal handler.

The order's words are the call's name and its flags, and its descriptor is the pickled function. The ranks' values
and then the job's report go back on its socket.
"""

import asyncio
import contextlib
import os
import signal

import msgspec
from msgspec.structs import replace

from mpj.core.errors import BROKEN, UserError, printable, reason
from mpj.core.spec import Payload
from mpj.core.views import Report
from mpj.host import ipc
from mpj.launcher.job.coordinator import Coordinator
from mpj.launcher.options import command_line, to_placement, to_request
from mpj.launcher.run import Run
from mpj.launcher.transport import allocations
from mpj.warm.handover import Order


def run(order: Order) -> None:
    try:
        report = _run(order)
    except UserError as error:
        report = Report(job_id="", command="", status=error.status, cause=error.message)
    except OSError as error:
        report = Report(job_id="", command="", status=BROKEN, cause=printable(reason(error)))
    with contextlib.suppress(OSError):
        ipc.send(order.socket, "report", msgspec.to_builtins(report))


def _run(order: Order) -> Report:
    async def end_with_caller(coordinator: Coordinator) -> None:
        """It hangs up when it is interrupted, and when it dies."""
        loop, gone = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(caller, gone.set)
        try:
            await gone.wait()
        finally:
            loop.remove_reader(caller)
        coordinator.interrupt(signal.SIGTERM)

    caller, (name, *words), (pickled,) = order.socket.fileno(), order.words, order.fds
    line = command_line.parse(words)
    request = to_request.build(line, to_placement.build(line, allocations.find(os.environ)))
    payload = Payload(name, "call", os.fstat(pickled).st_size)
    request = replace(
        request,
        spec=replace(request.spec, call=payload),
        payloads=request.payloads | {payload.digest: os.fdopen(pickled, "rb")},
        display=replace(request.display, values=caller),
    )
    if line.flags.queue:
        from mpj.scheduler.client import submission

        return submission.run(line.flags, request, [end_with_caller], caller).report()
    return Run(request, [end_with_caller], order.templates).as_launcher().report()
