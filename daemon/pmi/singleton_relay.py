"""A script that stands in for an MPICH singleton as rank 0: `singleton_relay.py HOST PORT`.

It greets the singleton as MPICH's src/pmi/src/pmi_v1.c expects, and then copies between it and our PMI server.
"""

import contextlib
import os
import select
import signal
import socket
import sys


def _ask(sock: socket.socket, request: bytes) -> bytes:
    sock.sendall(request + b"\n")
    with sock.makefile("rb", 0) as replies:
        return replies.readline()


def _relay(host: str, port: int) -> None:
    server = socket.socket(fileno=int(os.environ["PMI_FD"]))
    name = next(word for word in _ask(server, b"cmd=get_my_kvsname").split() if word.startswith(b"kvsname="))
    singleton = socket.create_connection(("127.0.0.1" if host == os.uname().nodename else host, port))
    singleton.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _ask(singleton, b"cmd=singinit pmi_version=1 pmi_subversion=1 stdio=no authtype=none")
    singleton.sendall(b"cmd=singinit_info versionok=yes stdio=no " + name + b"\n")
    other = {server: singleton, singleton: server}
    with contextlib.suppress(ConnectionError):
        while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
            other[source].sendall(data)
    server.sendall(b"cmd=singleton_ended\n")


if __name__ == "__main__":
    for signum in (signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2):  # the singleton has had its own
        signal.signal(signum, signal.SIG_IGN)
    _relay(sys.argv[1], int(sys.argv[2]))
