"""Listen on a TCP port, and set the options of every connection."""

import socket

from mpj.core.errors import BROKEN, UserError, reason
from mpj.net.addresses import shown


def tuned(sock: socket.socket) -> socket.socket:
    """Set TCP_NODELAY and keepalive, which detects a dead peer in place of the lease while a job is suspended."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in [(socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 10), (socket.TCP_KEEPCNT, 3)]:
        sock.setsockopt(socket.IPPROTO_TCP, option, value)
    return sock


def listen(host: str, port: int) -> socket.socket:
    """The host `::` means every IPv4 and IPv6 address."""
    try:
        if host == "::" and not socket.has_dualstack_ipv6():
            host = "0.0.0.0"
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, where = min(found, key=lambda entry: entry[0])
        return socket.create_server(where, family=family, backlog=1024, dualstack_ipv6=host == "::")
    except (OSError, UnicodeError) as error:
        why = reason(error).partition(" (while")[0]
        raise UserError(f"cannot listen on {shown(host, port)}: {why}", BROKEN) from None
