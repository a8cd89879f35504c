"""A warm server's main module: what it imports, and how it runs each kind of order. Its socket is standard input."""

import asyncio
import contextlib
import functools
import importlib
import os
import signal
import socket
import sys

import mpj.daemon.shepherd.keeper_startup
import mpj.daemon.shepherd.shepherd
import mpj.launcher.job.control  # noqa: F401  (imported once here, not in each job)
from mpj.cli import mpjrun, warm_call
from mpj.cli.report import guarded
from mpj.core.errors import UserError
from mpj.daemon.shepherd import keeper_connection
from mpj.host import linux
from mpj.launcher.options import command_line, to_placement, to_request
from mpj.launcher.stdio import terminal
from mpj.launcher.transport.nodes import Nodes
from mpj.net import frames
from mpj.warm.handover import Client, Order
from mpj.warm.server import Server

# For several hosts, the queue and mpjctl. They make each fork dearer, so a server waits until a job has needed one.
_LATER = (
    "mpj.launcher.transport.connect",
    "mpj.scheduler.client.submission",
    "mpj.scheduler.client.detached_job",
    "mpj.cli.mpjctl",
    "mpj.cli.listings",
)
_LOAD_MORE = signal.SIGURG  # from that job to the server


def _rehearse() -> None:
    """A job's first steps. In the server they fill caches; in a forked process they copy the pages that they touch."""
    with contextlib.suppress(UserError):
        line = command_line.parse(["-n", "2", "--timeout", "1", "true"])
        start = Nodes(to_request.build(line, to_placement.build(line, None)), [0]).start(0)
        decoder = frames.Decoder(greeted=True)
        decoder.feed(bytes(frames.encode(start)))
        decoder.next()
        start.unpack()


def _load_more(server: Server) -> None:
    for name in _LATER:
        importlib.import_module(name)
    with contextlib.suppress(UserError):
        importlib.import_module("mpj.net.key").context(server=False)
    server.note_code()


def _run(server: int, order: Order) -> None:
    if order.kind == "call":
        warm_call.run(order)
        return
    lacking = set(_LATER) - sys.modules.keys()
    if order.kind == "detached":
        if lacking and os.getppid() == server:
            os.kill(server, _LOAD_MORE)
        from mpj.scheduler.client import detached_job

        detached_job.coordinate(order.words[0], *order.fds)
        return
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    terminal.command = client = Client(order)
    try:
        status = guarded(order.kind, lambda: _command(order))
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 1
    if lacking & sys.modules.keys() and os.getppid() == server:
        os.kill(server, _LOAD_MORE)
    client.exit(status)


def _command(order: Order) -> int:
    if order.kind == "mpjctl":
        from mpj.cli import mpjctl

        return mpjctl.main(order.words)
    return mpjrun.main(order.words, templates=order.templates)


async def _serve(sock: socket.socket, listens: bool) -> None:
    # asyncio asks for each handler that it sets, and each answer takes half a millisecond.
    signal.valid_signals = functools.cache(signal.valid_signals)
    _rehearse()
    server = Server(sock, keeper_connection.spawn, functools.partial(_run, os.getpid()), _rehearse)
    asyncio.get_running_loop().add_signal_handler(_LOAD_MORE, _load_more, server)
    await (server.serve_user() if listens else server.serve_owner())


def _main() -> None:
    linux.close_all_but([])
    os.chdir("/")
    sock = socket.socket(fileno=os.dup(0))
    linux.redirect_to_null(0)
    if listens := bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)):
        if os.fork():  # it is nobody's child, and least of all its first client's
            os._exit(0)
        os.setsid()
    asyncio.new_event_loop().run_until_complete(_serve(sock, listens))
    os._exit(0)


if __name__ == "__main__":
    _main()
