"""A shepherd process's first moments: it starts the keeper, and only then imports what it needs itself."""

import contextlib
import gc
import os
import signal
import socket
import sys
from typing import NoReturn

from mpj.core.errors import BROKEN, Refusal
from mpj.core.messages import Start
from mpj.net.frames import GREETING, Decoder


def fork(keep_stdin: bool) -> tuple[int, socket.socket]:
    """Fork a shepherd out of the terminal's reach, and return its pid and stream. The caller has no threads."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    try:
        os.setsid()
        ours.close()
        null = os.open(os.devnull, os.O_RDWR)
        for fd in (1,) if keep_stdin else (0, 1):
            os.dup2(null, fd)
        os.close(null)
        serve(theirs)
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(BROKEN)


def serve(sock: socket.socket) -> NoReturn:
    """Look after one job, as the coordinator at the other end of `sock` directs."""
    from mpj.daemon.keeper_link import KeeperLink
    from mpj.daemon.plan import Plan
    from mpj.rank import linux

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    linux.adopt_orphans()
    decoder = Decoder()
    plan = Plan(_await_start(sock, decoder))
    os.umask(plan.spec.umask)
    keeper = None
    if not plan.parcels:
        with contextlib.suppress(Refusal):  # the shepherd meets it again, when it can report it
            keeper = KeeperLink(plan, sock.fileno())

    import asyncio

    from mpj.daemon.shepherd import Shepherd
    from mpj.net.stream import Stream

    async def main() -> NoReturn:
        gc.freeze()
        gc.enable()
        await Shepherd(plan, await Stream.over(sock, decoder), sock.fileno(), keeper).run()
        os._exit(0)

    asyncio.run(main())


def _await_start(sock: socket.socket, decoder: Decoder) -> Start:
    with contextlib.suppress(ConnectionError, Refusal):
        sock.sendall(GREETING)
        while data := sock.recv(1 << 20):
            decoder.feed(data)
            if isinstance(message := decoder.next(), Start):
                return message
    os._exit(BROKEN)


def collect(pid: int) -> None:
    """Wait for a forked shepherd whose stream has ended. If it was stopped, it must go on to clean up."""
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, signal.SIGCONT)
        os.waitpid(pid, 0)
