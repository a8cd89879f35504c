"""The options of every TCP connection."""

import socket


def tuned(sock: socket.socket) -> socket.socket:
    """Set TCP_NODELAY and keepalive, which detects a dead peer in place of the lease while a job is suspended."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in [(socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 10), (socket.TCP_KEEPCNT, 3)]:
        sock.setsockopt(socket.IPPROTO_TCP, option, value)
    return sock
