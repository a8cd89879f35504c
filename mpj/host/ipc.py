"""Messages between one user's processes on one machine, with descriptors attached if need be.

A message is a tuple, marshalled behind a 4-byte length. marshal needs no import, is the same in every Python 3, and
carries text that is not UTF-8. It is not safe for strangers' input, so nothing from the network is read this way.
"""

import _socket
import marshal
import sys

TYPE_CHECKING = False  # and annotations are quoted, since the thin client cannot afford even `__future__`
if TYPE_CHECKING:
    from typing import Any, Iterator, Sequence

MAX_DESCRIPTORS = 253  # Linux's limit for one message


def pack(*message: object) -> bytes:
    body = marshal.dumps(message, 4)  # type: ignore[arg-type, unused-ignore]
    return len(body).to_bytes(4, "big") + body


def unpack(buffer: bytearray) -> "Iterator[Any]":
    """Remove and yield the whole messages at the front of `buffer`."""
    while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "big")):
        with memoryview(buffer) as view, view[4:end] as body:
            message = marshal.loads(body)
        del buffer[:end]
        yield message


def send(sock: _socket.socket, *message: object, fds: "Sequence[int]" = ()) -> None:
    """Block until the message is sent. A closed peer raises BrokenPipeError, and never SIGPIPE."""
    data = memoryview(pack(*message))
    rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
    if rest := data[sock.sendmsg([data], [rights] if fds else [], _socket.MSG_NOSIGNAL) :]:
        sock.sendall(rest, _socket.MSG_NOSIGNAL)


def receive(sock: _socket.socket) -> "tuple[Any, list[int]]":
    """Wait for a message, and the descriptors that come with it. Raises EOFError if the peer has closed."""
    flags = _socket.MSG_WAITALL | _socket.MSG_CMSG_CLOEXEC
    head, extras, _, _ = sock.recvmsg(4, _socket.CMSG_SPACE(MAX_DESCRIPTORS * 4), flags)
    size = int.from_bytes(head, "big")
    body = b""
    while len(body) < size and (more := sock.recv(size - len(body))):
        body += more
    return marshal.loads(body), [fd for _, _, data in extras for fd in memoryview(data).cast("i")]
