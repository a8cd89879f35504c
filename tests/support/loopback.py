"""Several nodes on one machine without root: daemons on loopback addresses, and a stand-in for ssh."""

import contextlib
import random
import re
import socket

import psutil

from support.sandbox import Sandbox, wait_until

HOSTS = ["127.0.0.2", "127.0.0.3"]
# UCX cannot be kept on the loopback device, and libfabric can.
MPI_ON_LOOPBACK = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "OMPI_MCA_mpi_yield_when_idle": "1"}

# As with ssh, the words after the host go to a shell that has a new environment, in the home folder.
_SSH = """#!/bin/sh
while :; do case $1 in -o) shift 2;; -*) shift;; *) break;; esac; done
echo "$1" >> "$HOME/ssh.log"
host=${1#*@}; shift
case $host in 127.*) ;; *) echo "ssh: Could not resolve hostname $host" >&2; exit 255;; esac
cd; echo "A talkative login script"
exec env -i PATH=/usr/bin:/bin HOME="$HOME" TMPDIR="$TMPDIR" TEST_MARK="$TEST_MARK" \\
  SSH_CONNECTION="127.0.0.1 1 $host 22" sh -c "$*"
"""


def use_stand_in_ssh(sandbox):
    program = sandbox.home / "ssh"
    program.write_text(_SSH)
    program.chmod(0o755)
    sandbox.env |= MPI_ON_LOOPBACK | {"PATH": f"{sandbox.home}:{sandbox.env['PATH']}"}
    sandbox.flags = ["--launcher", "ssh", "-hosts", ",".join(HOSTS)]


def free_port(count=1):
    """The first of so many ports in a row that nothing holds on any address, not even a closed connection.

    They are below those that the kernel gives to outgoing connections, so none is taken meanwhile.
    """
    for first in random.SystemRandom().sample(range(12000, 20000), 100):
        with contextlib.suppress(OSError), contextlib.ExitStack() as probes:
            for port in range(first, first + count):
                probes.enter_context(socket.socket()).bind(("", port))
            return first
    raise AssertionError("no free port")


class Daemons(contextlib.AbstractContextManager):
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.box = Sandbox(folder)
        self.port = 0
        self.running = {}

    def __enter__(self):
        assert self.box.command("mpjdaemon", "init").status == 0
        for host in HOSTS:
            self.start(host)
        return self

    def __exit__(self, *_):
        self.box.close()

    def start(self, host):
        cache = {"XDG_CACHE_HOME": str(self.box.home / host)}
        with (self.box.home / f"{host}.log").open("w") as log:
            self.running[host] = self.box.spawn(
                "mpjdaemon", "serve", "--listen", f"{host}:{self.port}", stderr=log, env=cache
            )
        self.port = int(wait_until(lambda: re.search(r"listening on \S+:(\d+)\n", self.log(host)))[1])

    def log(self, host):
        return (self.box.home / f"{host}.log").read_text()

    def attach(self, sandbox):
        sandbox.env |= MPI_ON_LOOPBACK | {"XDG_CONFIG_HOME": str(self.box.home / ".config")}
        sandbox.flags = ["--launcher", "daemon", "-dport", self.port, "-hosts", ",".join(HOSTS)]
        sandbox.watched.append(self.leftovers)

    def leftovers(self):
        return [*self.box.processes(), *self.box.tmp.glob("*"), *self.box.home.glob("*/mpj/*/partial-*")]

    def process(self, host):
        return psutil.Process(self.running[host].pid)
