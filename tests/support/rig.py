"""Three hosts, rig1 to rig3, in network namespaces that have a real sshd each and no route out. Needs root.

They share files and process ids. Each has its own host name, /etc/hosts and IPC namespace; without the last,
UCX would carry messages between "hosts" through shared memory.
"""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import psutil

from support.sandbox import is_server, wait_until

NUMBERS = (1, 2, 3)
_PATH = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


def _run(*command, input=None):
    words = list(map(str, command))
    return subprocess.run(
        words, env=_PATH, input=input, stdout=subprocess.PIPE, text=True, check=True, timeout=30
    ).stdout


def _inode(path):
    with contextlib.suppress(OSError):
        return os.stat(path)[1:3]
    return None


def _is_template(pid):
    with contextlib.suppress(psutil.Error):
        return is_server(psutil.Process(pid))
    return False


class Rig(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self.folder = Path(folder)
        self._spaces = {name: f"mpj{id(self):x}-{os.getpid()}-{name}" for name in ("switch", *NUMBERS)}
        self._sshds = {}

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for space in self._spaces.values():
            with contextlib.suppress(subprocess.CalledProcessError):
                _run("ip", "netns", "delete", space)
        for sshd in self._sshds.values():
            sshd.wait(30)

    def on(self, number):
        """The words that run a command on a host."""
        return ["nsenter", "--target", self._sshds[number].pid, "--net", "--uts", "--mount", "--ipc", "--wd=."]

    def run(self, number, *command, input=None):
        return _run(*self.on(number), *command, input=input)

    def env(self, number):
        """A host's own folders, so that no host finds another's key or cache."""
        home = self.folder / f"rig{number}"
        return {f"XDG_{kind.upper()}_HOME": str(home / kind) for kind in ("config", "cache", "state")} | {
            "TMPDIR": str(home / "tmp")
        }

    def attach(self, sandbox):
        """Make a sandbox's commands run on rig1."""
        sandbox.prefix = self.on(1)
        sandbox.env |= self.env(1)
        before = set(self.pids())
        sandbox.watched.append(lambda: [pid for pid in self.pids() if pid not in before and not _is_template(pid)])
        sandbox.watched.append(lambda: list(self.folder.glob("rig?/tmp/*")))

    def use_real_addresses(self):
        """Take each host's own name off 127.0.1.1."""
        for number in NUMBERS:
            hosts = self.folder / f"rig{number}/hosts"
            hosts.write_text(hosts.read_text().replace("127.0.1.1", f"10.77.0.{number}"))

    def received_bytes(self, number):
        (link,) = json.loads(_run("ip", "-n", self._spaces[number], "-j", "-s", "link", "show", "eth0"))
        return link["stats64"]["rx"]["bytes"]

    @contextlib.contextmanager
    def cut_off(self, number):
        """The host's link stays up, and leads nowhere."""
        port = ["ip", "-n", self._spaces["switch"], "link", "set", f"port{number}"]
        _run(*port, "nomaster")
        try:
            yield
        finally:
            _run(*port, "master", "bridge0")
            for each in NUMBERS:
                self.run(each, "ip", "neighbour", "flush", "all")

    @contextlib.contextmanager
    def firewall(self, ports):
        """Every host drops what is not for these TCP ports."""
        rules = f"""table inet test {{ chain input {{
            type filter hook input priority 0; policy drop
            iif lo accept; ct state established accept; tcp dport {{ {ports} }} accept
        }}; }}"""
        try:
            for number in NUMBERS:
                self.run(number, "nft", "-f", "-", input=rules)
            yield
        finally:
            for number in NUMBERS:
                self.run(number, "nft", "flush", "ruleset")

    @contextlib.contextmanager
    def hidden(self, folder):
        """Only rig1 has what is in this folder."""
        for number in NUMBERS[1:]:
            self.run(number, "mount", "-t", "tmpfs", "none", folder)
        try:
            yield
        finally:
            for number in NUMBERS[1:]:
                self.run(number, "umount", "--lazy", folder)

    def bind(self, number, source, target):
        """Put a file or folder in the place of another, on one host and for good."""
        self.run(number, "mount", "--no-mtab", "--bind", source, target)

    def pids(self):
        """Every process on the hosts."""
        ours = {_inode(f"/run/netns/{space}") for space in self._spaces.values()} - {None}
        return [pid for pid in psutil.pids() if _inode(f"/proc/{pid}/ns/net") in ours]

    def _build(self):
        folder, switch = self.folder, self._spaces["switch"]
        Path("/run/sshd").mkdir(exist_ok=True)
        for name in ("user_key", "host_key"):
            _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
        (folder / "known_hosts").write_text("* " + (folder / "host_key.pub").read_text())
        (folder / "ssh_config").write_text(
            f"IdentityFile {folder}/user_key\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known_hosts\n"
        )
        _run("ip", "netns", "add", switch)
        _run("ip", "-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        for number in NUMBERS:
            self._add_host(number)
        wait_until(lambda: all(map(self._is_ready, NUMBERS)))

    def _is_ready(self, number):
        """The kernel may take a second to mark a new link as running, and until then UCX passes it over."""
        link = _run("ip", "-n", self._spaces[number], "link", "show", "eth0")
        return "state UP" in link and (self.folder / f"rig{number}/sshd.pid").exists()

    def _add_host(self, number):
        """Each has two traps that real machines have: a Docker bridge, and its own name on 127.0.1.1."""
        space, switch, home = self._spaces[number], self._spaces["switch"], self.folder / f"rig{number}"
        _run("ip", "netns", "add", space)
        _run("ip", "-n", space, "link", "add", "docker0", "up", "type", "veth", "peer", "name", "container0")
        _run("ip", "-n", switch, "link", "add", f"port{number}", "type", "veth", "peer", "name", "eth0", "netns", space)
        _run("ip", "-n", switch, "link", "set", f"port{number}", "master", "bridge0", "up")
        for device, address in [
            ("docker0", "172.17.0.1/16"),
            ("eth0", f"10.77.0.{number}/24"),
            ("eth0", f"fd77::{number}/64"),
        ]:
            _run("ip", "-n", space, "address", "add", address, "dev", device, *["nodad"] * (":" in address))
        for device in ("lo", "eth0", "container0"):
            _run("ip", "-n", space, "link", "set", device, "up")

        (home / "tmp").mkdir(parents=True)
        hosts = [f"{'127.0.1.1' if each == number else f'10.77.0.{each}'} rig{each}.lab rig{each}" for each in NUMBERS]
        hosts += [f"10.77.0.{each} alias{each}" for each in NUMBERS]
        (home / "hosts").write_text("\n".join(["127.0.0.1 localhost", *hosts, ""]))
        variables = " ".join(f"{name}={value}" for name, value in self.env(number).items())
        (home / "sshd_config").write_text(
            f"HostKey {self.folder}/host_key\nAuthorizedKeysFile {self.folder}/user_key.pub\nPidFile {home}/sshd.pid\n"
            f"SetEnv {variables}\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        )
        script = f"""hostname rig{number}
            mount --bind {home}/hosts /etc/hosts
            mount --bind {self.folder}/ssh_config /etc/ssh/ssh_config
            exec /usr/sbin/sshd -D -f {home}/sshd_config -E {home}/sshd.log"""
        command = ["ip", "netns", "exec", space, "unshare", "--uts", "--mount", "--ipc", "sh", "-ec", script]
        self._sshds[number] = subprocess.Popen(command, env=_PATH, stdin=subprocess.DEVNULL, cwd="/")
