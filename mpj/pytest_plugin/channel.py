"""The socket on which ranks talk to the user's pytest while a test runs, so that a rank which is stopped loses nothing.

Each connection begins with a request, whose first item names its handler. Ranks on other machines cannot connect.
"""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mpj.host import ipc, linux


@contextlib.contextmanager
def listening(handlers: Mapping[str, Callable[..., object]]) -> Iterator[str]:
    """Yield an address. A handler runs in a thread, and gets the connection and the rest of the request."""

    def serve(connection: socket.socket) -> None:
        with connection, contextlib.suppress(EOFError, OSError):
            if linux.peer(connection)[1] == os.geteuid():
                (name, *rest), _ = ipc.receive(connection)
                handlers[name](connection, *rest)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threads.append(threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True))
                threads[-1].start()

    address = f"\0mpj-pytest-{os.urandom(16).hex()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.setblocking(True)  # whatever default the tests have set
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        threads = [threading.Thread(target=accept, daemon=True)]
        threads[0].start()
        try:
            yield address
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for thread in threads:
                thread.join()


class Client:
    """A rank's end. What it cannot deliver is kept in `unsent`, for the rank to return as its value."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._socket = socket.SocketType  # tests may replace `socket.socket`, to forbid the network
        self.unsent: list[tuple[Any, ...]] = []

    def connect(self, *request: object) -> socket.SocketType:
        connection = self._socket(socket.AF_UNIX)
        try:
            connection.setblocking(True)
            connection.connect(self._address)
            ipc.send(connection, *request)
        except OSError:
            connection.close()
            raise
        return connection

    def tell(self, *request: object) -> None:
        try:
            self.connect(*request).close()
        except OSError:
            self.unsent.append(request)
