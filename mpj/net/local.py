"""The private sockets through which a user reaches their own jobs on this machine.

Their names are abstract, so the kernel removes one with its process, and there is no file to go stale. Such a
name has no permissions, so each end checks that the other is the same user.
"""

import os
import socket
import struct
import zlib

from mpj.host import linux


def _prefix() -> str:
    """The start of a job's socket name. It depends on XDG_STATE_HOME, so each state folder sees only its own jobs."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return f"mpj-{os.geteuid()}-{zlib.crc32(os.fsencode(os.path.normpath(home))):x}-"


def listen(name: str) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    sock.bind(_full(name))
    sock.listen(1024)
    return sock


def names() -> list[str]:
    """The ids of the user's jobs that are listening. A scheduler's name begins with a slash, and is not listed."""
    prefix = _prefix()
    return sorted({name.removeprefix(prefix) for name in linux.abstract_sockets() if name.startswith(prefix)})


def is_listening(name: str) -> bool:
    return _full(name)[1:] in linux.abstract_sockets()


def _full(name: str) -> str:
    return f"\0mpj-{os.geteuid()}{name}" if name.startswith("/") else f"\0{_prefix()}{name}"


def connect(name: str, seconds: float) -> socket.socket:
    """Raises TimeoutError if the backlog stays full, as a stopped listener's does after enough calls."""
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.setblocking(True)  # with Python's own timeout, it would not wait for room at all
        limit = struct.pack("ll", *divmod(int(seconds * 1e6), 10**6))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
        sock.connect(_full(name))
        sock.settimeout(seconds)
        if not is_ours(sock):
            raise ConnectionRefusedError
    except OSError as error:
        sock.close()
        raise TimeoutError("timed out") if isinstance(error, BlockingIOError) else error from None
    return sock


def is_stopped(sock: socket.socket) -> bool:
    """Whether the process at the other end has been stopped, by a signal or a debugger."""
    return linux.Process(linux.peer(sock)[0]).state in ("T", "t")


def is_ours(sock: socket.socket) -> bool:
    return linux.peer(sock)[1] == os.geteuid()
