"""Running a job as a command: with the terminal's signals, job control and standard input.

asyncio is imported late, so that a local job's keeper starts meanwhile.
"""

import contextlib
import gc
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mpj.core.errors import BROKEN, TIME_LIMIT, Refusal
from mpj.daemon import shepherd_start
from mpj.launcher.nodes import Link, Nodes
from mpj.launcher.request import Request
from mpj.net.frames import Decoder

if TYPE_CHECKING:
    from mpj.launcher.coordinator import Coordinator
    from mpj.launcher.reach import Reach

Outcome = tuple[int, bool]  # an attempt's exit status, and whether another is to follow
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP)
_PARTING_SECONDS = 2  # for ssh and local shepherds to end by themselves


def run(request: Request) -> int:
    def attempt(request: Request, began: float) -> Outcome:
        if request.route.launcher == "here" and not request.attempt:  # later there are threads, so no forking
            return _run_here(request, began)
        import asyncio

        from mpj.launcher.reach import Reach

        return asyncio.new_event_loop().run_until_complete(_run_on_hosts(request, Reach(request), began))

    status = _with_restarts(request, attempt)
    if status == BROKEN and request.parcels:
        from mpj.daemon.cache import Cache

        with contextlib.suppress(OSError):
            Cache().trim()  # a shepherd that was killed may have been unpacking
    return status


def run_as_node(request: Request, listen: str | None) -> int:
    """Take this node's part in a job that has no launcher."""
    import asyncio

    from mpj.launcher.rendezvous import Rendezvous

    async def attempt(request: Request, began: float) -> Outcome:
        meeting = Rendezvous(request, listen)
        if await meeting.find_own_lines():
            return await _run_on_hosts(request, meeting, began)
        try:
            verdict = await meeting.join()
        finally:
            await meeting.close(_PARTING_SECONDS)
        if verdict.text and not verdict.again:
            raise Refusal(verdict.text, verdict.status)
        return verdict.status, verdict.again

    request = replace(request, hosts=[])
    return _with_restarts(request, lambda *job: asyncio.new_event_loop().run_until_complete(attempt(*job)))


def _with_restarts(request: Request, attempt: Callable[[Request, float], Outcome]) -> int:
    """One time limit covers all attempts. Each reads a file of input from where the first began."""
    began, offset = time.monotonic(), None
    with contextlib.suppress(OSError):
        offset = os.lseek(0, 0, os.SEEK_CUR)
    while True:
        status, again = attempt(request, began)
        if not again:
            return status
        for signum in _ENDING:  # until the next coordinator is there
            if signal.getsignal(signum) is not signal.SIG_IGN:
                signal.signal(signum, lambda signum, _: os._exit(128 + signum))
        if offset is not None:
            os.lseek(0, offset, os.SEEK_SET)
        request = replace(request, attempt=request.attempt + 1)


def _run_here(request: Request, began: float) -> Outcome:
    nodes = Nodes(request, [0] * len(request.placement.hosts))
    pid, sock = shepherd_start.fork(nodes.start(0))

    import asyncio

    from mpj.net.stream import Stream

    async def main() -> Outcome:
        nodes.links.append(Link(await Stream.over(sock, Decoder(greeted=True))))
        return await _coordinate(request, nodes, began, None)

    try:
        return asyncio.new_event_loop().run_until_complete(main())
    finally:
        with contextlib.suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)
        shepherd_start.collect(pid)


async def _run_on_hosts(request: Request, reach: "Reach", began: float) -> Outcome:
    import asyncio

    patience = 0
    try:
        try:
            nodes, links = await asyncio.wait_for(reach.connect(), request.spec.timeout)
        except TimeoutError:
            raise Refusal(
                f"time limit of {request.spec.timeout:g} s reached before every host was", TIME_LIMIT
            ) from None
        nodes.start_all(links)
        patience = _PARTING_SECONDS
        return await _coordinate(request, nodes, began, reach)
    finally:
        await reach.close(patience)


async def _coordinate(request: Request, nodes: Nodes, began: float, reach: "Reach | None") -> Outcome:
    from mpj.launcher.coordinator import Coordinator

    gc.freeze()
    gc.enable()
    coordinator = Coordinator(request, nodes, began, reach.add if reach else None)
    _pass_signals(coordinator)
    return await coordinator.run(), coordinator.again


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
    for signum in _ENDING:
        if signum is not signal.SIGHUP or signal.getsignal(signum) is not signal.SIG_IGN:  # nohup
            loop.add_signal_handler(signum, coordinator.interrupt, signum)
