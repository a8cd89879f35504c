"""The ways in which a shepherd process begins."""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from mpj.core.errors import BROKEN, UserError
from mpj.core.imports import without
from mpj.core.messages import Beat, Claim, Start, Survey
from mpj.core.spec import JobSpec
from mpj.host import linux
from mpj.net.frames import GREETING, Decoder, encode

if TYPE_CHECKING:
    from mpj.net.stream import Stream
    from mpj.warm.templates import Templates

START_SECONDS = 120  # how long a node waits for its job while the launcher reaches the others


class Local(NamedTuple):
    """What a coordinator can give to a shepherd that it forks itself."""

    spec: JobSpec  # which then needs no decoding
    pipes: socket.socket  # on which it takes over the output pipes that are too busy to be relayed


def fork(start: Start, templates: "Templates | None" = None, local: Local | None = None) -> tuple[int, socket.socket]:
    """Fork a shepherd for this job, out of the terminal's reach. Returns its pid, and its stream past the greeting.

    The caller has no threads. One with `templates` is a daemon, whose other descriptors are not the job's.
    """
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        ours.close()
        _become_shepherd(lambda: _serve_forked(start, theirs, templates, local))
    theirs.close()
    return pid, ours


def collect(pid: int) -> None:
    """Wait for a forked shepherd whose stream has ended. If it was stopped, it must go on, to clean up."""
    os.kill(pid, signal.SIGCONT)
    os.waitpid(pid, 0)


def _become_shepherd(serve: Callable[[], None]) -> NoReturn:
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


def _serve_forked(start: Start, sock: socket.socket, templates: "Templates | None", local: Local | None) -> None:
    gc.freeze()  # the parent's objects must never close their descriptors' numbers here
    if templates:
        ours = [each.fileno() for each in (sock, local and local.pipes) if each]
        linux.close_all_but([*ours, *templates.descriptors()])
    linux.redirect_to_null(*((1,) if start.shares_stdin else (0, 1)))
    _serve(start, sock.fileno(), lambda kind: kind.over(sock, Decoder(greeted=True)), templates, local)


def _serve(
    start: Start,
    lifeline: int,
    connect: "Callable[[type[Stream]], Awaitable[Stream]]",
    templates: "Templates | None" = None,
    local: Local | None = None,
) -> None:
    """The keeper starts first, so that its imports overlap those of the shepherd."""
    from mpj.daemon.plan.plan import Plan
    from mpj.daemon.shepherd.keeper_connection import KeeperConnection

    spec, pipes = local or (None, None)
    plan = Plan(start, spec)
    keeper = None
    if not (plan.payloads or templates):
        with contextlib.suppress(UserError):  # the shepherd meets it again, when it can report it
            keeper = KeeperConnection(plan, lifeline)

    with without("ssl"):
        import asyncio

    from mpj.daemon.shepherd.keeper_startup import KeeperStartup
    from mpj.daemon.shepherd.shepherd import Shepherd
    from mpj.net.stream import Stream

    async def main() -> None:
        gc.freeze()
        gc.enable()
        await Shepherd(plan, await connect(Stream), KeeperStartup(plan, lifeline, keeper, templates), pipes).run()

    asyncio.new_event_loop().run_until_complete(main())
    os._exit(0)


def _serve_command(how: str) -> None:
    """Started as a command: by ssh with its stream on stdin and stdout, by srun, or on this machine with a socket."""
    with contextlib.suppress(UserError, TimeoutError, ConnectionError):  # the launcher has seen the same
        if how == "call-back":
            _serve_call_back()
            os._exit(0)
        read_fd, write_fd = (os.dup(fd) for fd in ([int(how)] * 2 if how else [0, 1]))
        if how:
            os.close(int(how))
        linux.redirect_to_null(*([1] if how else [0, 1]))
        decoder = Decoder()
        if start := _wait_for_start(read_fd, write_fd, decoder):
            _serve(start, os.dup(write_fd), lambda kind: kind.over_pair(read_fd, write_fd, decoder))
    os._exit(0)


def _wait_for_start(read_fd: int, write_fd: int, decoder: Decoder) -> Start | None:
    """Answer surveys until the job comes. This needs no event loop, whose import would delay the keeper."""
    claim = Claim(linux.machine_identity(), [], "".join(os.environ.get("SSH_CONNECTION", "").split()[2:3]))
    deadline = time.monotonic() + START_SECONDS
    os.write(write_fd, GREETING)
    while not isinstance(message := decoder.next(), Start):
        if isinstance(message, Survey):
            os.write(write_fd, encode(claim))
        elif message is None and select.select([read_fd], [], [], max(deadline - time.monotonic(), 0))[0]:
            if not (data := os.read(read_fd, 1 << 20)):
                return None
            decoder.feed(data)
        elif not isinstance(message, Beat):
            return None
    return message


def _serve_call_back() -> None:
    import asyncio

    from mpj.daemon.plan.plan import Plan
    from mpj.daemon.shepherd.keeper_startup import KeeperStartup
    from mpj.daemon.shepherd.shepherd import Shepherd

    async def main() -> None:
        gc.enable()
        stream = await _call_back()
        async with asyncio.timeout(START_SECONDS):
            while isinstance(message := await stream.receive(), Survey):
                stream.send(Claim(os.environ.get("SLURMD_NODENAME", ""), [], stream.address))
        if isinstance(message, Start):
            plan, lifeline = Plan(message), os.dup(stream.writer.get_extra_info("socket").fileno())
            await Shepherd(plan, stream, KeeperStartup(plan, lifeline, None, None)).run()

    asyncio.new_event_loop().run_until_complete(main())


async def _call_back() -> "Stream":
    import json

    from mpj.net import addresses, key, tls

    order = json.load(sys.stdin)
    linux.redirect_to_null(0, 1)
    # srun says from where it reached this node.
    found = [*os.environ.get("SLURM_LAUNCH_NODE_IPADDR", "").split(), *await addresses.resolve(order["host"])]
    context = key.passing_context(order["key"].encode(), server=False)
    try:
        return await tls.dial(order["host"], list(dict.fromkeys(found)), order["port"], context, 10)
    except UserError as error:
        print(f"{os.uname().nodename} cannot call mpjrun back: {error.message}", file=sys.stderr, flush=True)
        raise


if __name__ == "__main__":
    gc.disable()  # imports make much that lasts and no garbage; it is turned on again once the job starts
    _become_shepherd(lambda: _serve_command("".join(sys.argv[1:])))
