"""A warm server's main module: what it imports, and how it runs each kind of order. Its socket is standard input."""

import asyncio
import contextlib
import gc
import importlib
import os
import signal
import socket
import sys

import mpj.daemon.keeping
import mpj.daemon.shepherd
import mpj.launcher.control  # noqa: F401  (imported once here, not in each job)
from mpj.cli import mpjrun, warm_call
from mpj.cli.report import guarded
from mpj.core.errors import Refusal
from mpj.daemon import keeper_link
from mpj.daemon.shepherd_start import blank
from mpj.launcher import job_control
from mpj.warm.forking import close_all_but
from mpj.warm.handover import Client, Order
from mpj.warm.server import Server

# For several hosts, the queue and mpjctl. The first job does not wait for these.
_LATER = ("mpj.launcher.reach", "mpj.scheduler.submission", "mpj.cli.mpjctl", "mpj.cli.listings")


def _load_more() -> None:
    for name in _LATER:
        importlib.import_module(name)
    with contextlib.suppress(Refusal):
        sys.modules["mpj.net.key"].context(server=False)
    gc.freeze()


def _run(order: Order) -> None:
    def command() -> int:
        if order.kind == "mpjrun":
            return mpjrun.main(order.words, templates=order.templates, cold=None if order.templates else inherits)
        return int(importlib.import_module("mpj.cli.mpjctl").main(order.words))

    if order.kind == "call":
        warm_call.run(order)
        return
    inherits = "ranks must inherit descriptors beyond the standard three"
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    job_control.command = client = Client(order)
    try:
        status = guarded(order.kind, command)
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 1
    client.exit(status)


async def _serve(sock: socket.socket, listens: bool) -> None:
    server = Server(sock, keeper_link.spawn, _run)
    await (server.serve_user(_load_more) if listens else server.serve_owner())


def _main() -> None:
    close_all_but([])
    os.chdir("/")
    sock = socket.socket(fileno=os.dup(0))
    blank(0)
    if listens := bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)):
        if os.fork():  # it is nobody's child, and least of all its first client's
            os._exit(0)
        os.setsid()
    asyncio.new_event_loop().run_until_complete(_serve(sock, listens))
    os._exit(0)


if __name__ == "__main__":
    _main()
