"""The Unix socket at which every user of a machine reaches a scheduler that runs with `--accounts`.

Its name is abstract, so anybody can make one like it. It therefore ends in random digits, which nobody can take first,
and clients try each such name until root answers.
"""

import contextlib
import os
import socket

from mpj.host import linux

_PREFIX = "mpj-accounts/"


def listen(name: str, port: int) -> socket.socket:
    """`name` is the scheduler's own, and `port` is its TCP port."""
    sock = socket.socket(socket.AF_UNIX)
    sock.bind(f"\0{_PREFIX}{port}{name}/{os.urandom(8).hex()}")
    sock.listen(1024)
    return sock


def names(port: int | None = None, name: str = "") -> list[str]:
    """Those that claim to be the scheduler with this TCP port, or with this name, or else any."""
    start = f"{_PREFIX}{port}/" if port else _PREFIX
    return sorted({each for each in linux.abstract_sockets() if each.startswith(start) and name in each})


def connect(candidates: list[str]) -> socket.socket | None:
    for name in candidates:
        sock = socket.socket(socket.AF_UNIX)
        sock.setblocking(False)  # so that a full backlog holds nobody up
        with contextlib.suppress(OSError):
            sock.connect(f"\0{name}")
            if linux.peer(sock)[1] == 0:
                return sock
        sock.close()
    return None
