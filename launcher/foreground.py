"""Running a job as a command: with the terminal's signals, job control and standard input.

asyncio is imported late, so that a local job's keeper starts meanwhile.
"""

import contextlib
import gc
import signal
import socket
import time
from typing import TYPE_CHECKING

from mpj.core.errors import BROKEN, TIME_LIMIT, Refusal
from mpj.daemon import shepherd_start
from mpj.launcher.nodes import Link, Nodes
from mpj.launcher.request import Request
from mpj.net.frames import Decoder

if TYPE_CHECKING:
    from mpj.launcher.coordinator import Coordinator
    from mpj.launcher.reach import Reach

_PARTING_SECONDS = 2  # for ssh and local shepherds to end by themselves


def run(request: Request) -> int:
    if request.route.launcher == "here":
        status = _run_here(request)
    else:
        import asyncio

        from mpj.launcher.reach import Reach

        status = asyncio.new_event_loop().run_until_complete(_run_on_hosts(request, Reach(request)))
    if status == BROKEN and request.parcels:
        from mpj.daemon.cache import Cache

        with contextlib.suppress(OSError):
            Cache().trim()  # a shepherd that was killed may have been unpacking
    return status


def run_as_node(request: Request, listen: str | None) -> int:
    """Take this node's part in a job that has no launcher."""
    import asyncio

    from mpj.launcher.rendezvous import Rendezvous

    async def main() -> int:
        meeting = Rendezvous(request, listen)
        if await meeting.find_own_lines():
            return await _run_on_hosts(request, meeting)
        try:
            verdict = await meeting.join()
        finally:
            await meeting.close(_PARTING_SECONDS)
        if verdict.text:
            raise Refusal(verdict.text, verdict.status)
        return verdict.status

    return asyncio.new_event_loop().run_until_complete(main())


def _run_here(request: Request) -> int:
    began = time.monotonic()
    nodes = Nodes(request, [0] * len(request.placement.hosts))
    pid, sock = shepherd_start.fork(nodes.start(0))

    import asyncio

    from mpj.net.stream import Stream

    async def main() -> int:
        return await _coordinate(request, nodes, [Link(await Stream.over(sock, Decoder(greeted=True)))], began)

    try:
        return asyncio.new_event_loop().run_until_complete(main())
    finally:
        with contextlib.suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)
        shepherd_start.collect(pid)


async def _run_on_hosts(request: Request, reach: "Reach") -> int:
    import asyncio

    began, patience = time.monotonic(), 0
    try:
        try:
            nodes, links = await asyncio.wait_for(reach.connect(), request.spec.timeout)
        except TimeoutError:
            raise Refusal(
                f"time limit of {request.spec.timeout:g} s reached before every host was", TIME_LIMIT
            ) from None
        nodes.start_all(links)
        patience = _PARTING_SECONDS
        return await _coordinate(request, nodes, links, began)
    finally:
        await reach.close(patience)


async def _coordinate(request: Request, nodes: Nodes, links: list[Link], began: float) -> int:
    from mpj.launcher.coordinator import Coordinator

    gc.freeze()
    gc.enable()
    coordinator = Coordinator(request, nodes, links, began)
    _pass_signals(coordinator)
    return await coordinator.run()


def _pass_signals(coordinator: "Coordinator") -> None:
    import asyncio

    def suspend() -> None:
        coordinator.forward(signal.SIGSTOP)
        # By TSTP itself, so that the shell reports it as usual, and a job with no shell to resume it goes on.
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        coordinator.forward(signal.SIGCONT)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTSTP, suspend)
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    for signum in (signal.SIGUSR1, signal.SIGUSR2):
        loop.add_signal_handler(signum, coordinator.forward, signum)
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP):
        if signum is not signal.SIGHUP or signal.getsignal(signum) is not signal.SIG_IGN:  # nohup
            loop.add_signal_handler(signum, coordinator.interrupt, signum)
