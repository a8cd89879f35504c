"""The ways in which a shepherd process begins."""

import contextlib
import gc
import itertools
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from mpj.core.errors import BROKEN, Refusal
from mpj.core.messages import Start
from mpj.net.frames import Decoder

if TYPE_CHECKING:
    from mpj.net.stream import Stream
    from mpj.warm.templates import Templates

START_SECONDS = 120  # how long a node waits for its job while the launcher reaches the others


def fork(start: Start, templates: "Templates | None" = None) -> tuple[int, socket.socket]:
    """Fork a shepherd for this job, out of the terminal's reach. Returns its pid, and its stream past the greeting.

    The caller has no threads. One with `templates` is a daemon, whose other descriptors are not the job's.
    """
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        ours.close()
        _become_shepherd(lambda: _serve(start, theirs, templates))
    theirs.close()
    return pid, ours


def collect(pid: int) -> None:
    """Wait for a forked shepherd whose stream has ended. If it was stopped, it must go on, to clean up."""
    os.kill(pid, signal.SIGCONT)
    os.waitpid(pid, 0)


def _become_shepherd(serve: Callable[[], None]) -> NoReturn:
    from mpj.rank import linux

    try:
        with contextlib.suppress(PermissionError):  # sshd has already made it a leader
            os.setsid()
        signal.set_wakeup_fd(-1)
        for signum in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
            signal.signal(signum, signal.SIG_DFL)
        linux.adopt_orphans()
        linux.keep_freed_memory()
        serve()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(BROKEN)


def blank(*fds: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for fd in fds:
        os.dup2(null, fd)
    os.close(null)


def _serve(start: Start, sock: socket.socket, templates: "Templates | None") -> None:
    """The keeper starts first, so that its imports overlap those of the shepherd."""
    from mpj.daemon.keeper_link import KeeperLink
    from mpj.daemon.plan import Plan

    gc.freeze()  # the parent's objects must never close their descriptors' numbers here
    if templates:
        kept = sorted([2, sock.fileno(), *templates.descriptors(), os.sysconf("SC_OPEN_MAX")])
        for below, above in itertools.pairwise(kept):
            os.closerange(below + 1, above)
    blank(*((1,) if start.shares_stdin else (0, 1)))
    plan = Plan(start)
    keeper = None
    if not (plan.parcels or templates):
        with contextlib.suppress(Refusal):  # the shepherd meets it again, when it can report it
            keeper = KeeperLink(plan, sock.fileno())

    import asyncio

    from mpj.daemon.keeping import Keeping
    from mpj.daemon.shepherd import Shepherd
    from mpj.net.stream import Stream

    async def main() -> None:
        gc.enable()
        stream = await Stream.over(sock, Decoder(greeted=True))
        await Shepherd(plan, stream, Keeping(plan, sock.fileno(), keeper, templates)).run()

    asyncio.new_event_loop().run_until_complete(main())
    os._exit(0)


def _serve_command(how: str) -> None:
    """Started as a command: by ssh with its stream on stdin and stdout, by srun, or on this machine with a socket."""
    import asyncio

    from mpj.core.messages import Claim, Survey
    from mpj.daemon.keeping import Keeping
    from mpj.daemon.plan import Plan
    from mpj.daemon.shepherd import Shepherd
    from mpj.net.stream import Stream
    from mpj.rank import linux

    async def connect() -> tuple[Stream, int, Claim]:
        if how == "call-back":
            stream = await _call_back()
            claim = Claim(os.environ.get("SLURMD_NODENAME", ""), [], stream.address)
            return stream, os.dup(stream.writer.get_extra_info("socket").fileno()), claim
        fds = [os.dup(fd) for fd in ([int(how)] * 2 if how else [0, 1])]
        if how:
            os.close(int(how))
        blank(*([1] if how else [0, 1]))
        lifeline, address = os.dup(fds[1]), "".join(os.environ.get("SSH_CONNECTION", "").split()[2:3])
        return await Stream.over_pair(*fds), lifeline, Claim(linux.machine_identity(), [], address)

    async def main() -> None:
        stream, lifeline, claim = await connect()
        async with asyncio.timeout(START_SECONDS):
            while isinstance(message := await stream.receive(), Survey):
                stream.send(claim)
        if isinstance(message, Start):
            plan = Plan(message)
            await Shepherd(plan, stream, Keeping(plan, lifeline, None, None)).run()

    with contextlib.suppress(Refusal, TimeoutError):  # the launcher has seen the same
        asyncio.new_event_loop().run_until_complete(main())
    os._exit(0)


async def _call_back() -> "Stream":
    import json

    from mpj.net import addresses, key, tls

    order = json.load(sys.stdin)
    blank(0, 1)
    # srun says from where it reached this node.
    found = [*os.environ.get("SLURM_LAUNCH_NODE_IPADDR", "").split(), *await addresses.resolve(order["host"])]
    context = key.passing_context(order["key"].encode(), server=False)
    try:
        return await tls.dial(order["host"], list(dict.fromkeys(found)), order["port"], context, 10)
    except Refusal as refusal:
        print(f"{os.uname().nodename} cannot call mpjrun back: {refusal.message}", file=sys.stderr, flush=True)
        raise


if __name__ == "__main__":
    _become_shepherd(lambda: _serve_command("".join(sys.argv[1:])))
