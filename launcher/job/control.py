"""Carrying out `mpjctl`'s orders, and the private socket on which they come."""

import asyncio
import contextlib
import signal
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mpj.core.errors import UserError
from mpj.core.views import Order, Reply
from mpj.launcher.job.state import Failure
from mpj.net import local, records

if TYPE_CHECKING:
    from mpj.launcher.job.coordinator import Coordinator

CANCELLED = Failure(128 + signal.SIGTERM, "cancelled by mpjctl", lasting=True)


async def obey(coordinator: "Coordinator", verb: str) -> Reply:
    ranks = []
    if verb in ("show", "stacks"):
        ranks = await coordinator.look(with_stacks=verb == "stacks")
    elif verb in ("suspend", "resume"):
        coordinator.suspend(verb == "suspend")
    elif verb == "cancel":
        coordinator.cancel(CANCELLED)
    elif verb != "glance":
        return Reply(problem=f"cannot {verb} a job that is running")
    return Reply(coordinator.snapshots.view(ranks))


async def serve(coordinator: "Coordinator", name: str) -> None:
    """Runs until it is cancelled, when the job has ended."""
    waiting: list[asyncio.StreamWriter] = []

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(UserError, OSError, asyncio.CancelledError):
            while local.is_ours(writer.get_extra_info("socket")) and (order := await records.receive(reader, Order)):
                if order.verb == "wait":
                    waiting.append(writer)
                    return
                writer.write(records.encode(await obey(coordinator, order.verb)))
        writer.close()

    try:
        server = await asyncio.start_unix_server(attend, sock=local.listen(name))
    except OSError:  # the job matters more than the view of it
        return
    try:
        await asyncio.Future()
    finally:
        server.close()
        for writer in waiting:
            report = None if coordinator.again else coordinator.snapshots.report()
            writer.write(records.encode(Reply(report=report and replace(report, ranks=[]))))
            writer.close()
