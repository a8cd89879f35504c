"""The options of every TCP connection."""

import socket


def tuned(sock: socket.socket) -> socket.socket:
    """Keepalive stands in for the lease while a job is stopped with Ctrl-Z."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in [(socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 10), (socket.TCP_KEEPCNT, 3)]:
        sock.setsockopt(socket.IPPROTO_TCP, option, value)
    return sock
