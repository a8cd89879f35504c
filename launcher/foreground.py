"""Running a job as a command: with the terminal's signals, job control and standard input."""

import contextlib
import gc
import os
import signal
from typing import TYPE_CHECKING

from mpj.core.errors import BROKEN
from mpj.daemon import shepherd_start
from mpj.launcher.nodes import Nodes
from mpj.launcher.request import Request
from mpj.net.frames import GREETING, encode

if TYPE_CHECKING:
    from mpj.launcher.coordinator import Coordinator


def run(request: Request) -> int:
    """The shepherd has its orders before this process imports asyncio, so the two start side by side."""
    nodes = Nodes(request, [0] * len(request.placement.hosts), local=True)
    # A rank outside the terminal's session could take what is typed to the shell, so a terminal is relayed.
    shares_stdin = request.spec.stdin_rank is not None and not os.isatty(0)
    start = encode(nodes.start(0, shares_stdin))
    pid, sock = shepherd_start.fork(shares_stdin)
    with contextlib.suppress(ConnectionError):  # the coordinator reports a lost shepherd
        sock.sendall(GREETING + start)

    import asyncio

    from mpj.launcher.coordinator import Coordinator
    from mpj.net.stream import Stream

    async def main() -> int:
        gc.freeze()
        gc.enable()
        coordinator = Coordinator(request, nodes, [await Stream.over(sock)])
        _pass_signals(coordinator)
        return await coordinator.run()

    status = asyncio.new_event_loop().run_until_complete(main())
    shepherd_start.collect(pid)
    if status == BROKEN and request.parcels:
        from mpj.daemon.cache import Cache

        with contextlib.suppress(OSError):
            Cache().trim()  # a shepherd that was killed may have been unpacking
    return status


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
