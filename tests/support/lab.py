"""A rig whose queue runs with --accounts, and users for it. Needs root.

The accounts exist only in the rig's mount namespaces, each of which has an /etc/passwd and /etc/group of its own.
"""

import os
import re
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

from support.rig import NUMBERS, Rig
from support.sandbox import LIMIT, Sandbox, wait_until

UIDS = {"alice": 61001, "bob": 61002, "carol": 61003, "dave": 61004}  # dave has no account on the nodes
_GROUPS = "optics:x:61100:alice\nstaff-admins:x:61101:carol\n"
_LIMITS = "alice hard nofile 777\n"
NODES = NUMBERS[1:]


class Lab(Rig):
    """The scheduler is on rig1, where users log in. rig2 and rig3 are nodes with two CPUs each."""

    def __init__(self):
        super().__init__(tempfile.mkdtemp(prefix="lab-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.config = self.folder / "scheduler.toml"
        self.users = {}
        self.servers = {}

    def __exit__(self, *_):
        super().__exit__()
        for box in self.users.values():
            box.close()
        shutil.rmtree(self.folder)

    def configure(self, settings=""):
        nodes = "nodes = [{hosts = 'rig2,rig3', cpus = 2}]\nadministrators = ['@staff-admins']\n"
        self.config.write_text(nodes + textwrap.dedent(settings))
        self.config.chmod(0o644)

    def start(self, number, *words):
        """Start `mpjdaemon` on a host, as root, and wait until it listens."""
        root, log = self.users["root"], self.folder / f"rig{number}.log"
        root.prefix = self.on(number)
        with log.open("w") as file:
            command = "mpjdaemon", *words, "--listen", "::"
            self.servers[number] = root.spawn(*command, stdout=file, stderr=file, env={"ROOTS_SECRET": "1"})
        root.prefix = self.on(1)
        wait_until(lambda: re.search("listening on", log.read_text()) or self.servers[number].poll())
        assert self.servers[number].poll() is None, log.read_text()

    def start_scheduler(self):
        self.start(1, "schedule", "--accounts", "--config", self.config)

    def stop(self, number):
        self.servers[number].terminate()
        self.servers[number].wait(LIMIT)

    def as_user(self, name, number):
        """The words that run a command on a host as this user."""
        return [*self.on(number), "setpriv", "--reuid", UIDS[name], "--regid", UIDS[name], "--init-groups"]

    def _build(self):
        super()._build()
        self.use_real_addresses()
        for name in ("root", *UIDS):
            self._add_user(name)
        for number in NUMBERS:
            self._mount_accounts(number)
            self._expose_python(number)
        assert self.users["root"].command("mpjdaemon", "init").status == 0

    def _add_user(self, name):
        (folder := self.folder / name).mkdir(0o700)
        box = self.users[name] = Sandbox(folder)
        box.prefix = self.on(1) if name == "root" else self.as_user(name, 1)
        for path in (folder, box.dir, box.home, box.tmp):
            os.chown(path, *[UIDS.get(name, 0)] * 2)

    def _mount_accounts(self, number):
        uids = {name: uid for name, uid in UIDS.items() if name != "dave" or number == 1}
        added = {
            "/etc/passwd": [f"{name}:x:{uid}:{uid}::{self.users[name].home}:/bin/sh\n" for name, uid in uids.items()],
            "/etc/group": [_GROUPS, *(f"{name}:x:{uid}:\n" for name, uid in uids.items())],
            "/etc/security/limits.conf": [_LIMITS],
        }
        for path, lines in added.items():
            copy = self.folder / f"rig{number}" / Path(path).name
            copy.write_text(Path(path).read_text() + "".join(lines))
            copy.chmod(0o644)
            self.run(number, "mount", "--bind", copy, path)

    def _expose_python(self, number):
        """If the interpreter is in a folder that only root may enter, cover that with one that has nothing else."""
        needed = {Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve()}
        closed = {path: [up for up in path.parents if not up.stat().st_mode & 1] for path in needed}
        aside = {path: Path(tempfile.mkdtemp(dir=self.folder / "root")) for path in needed if closed[path]}
        for path, place in aside.items():
            self.run(number, "mount", "--bind", path, place)
        for outermost in {closed[path][-1] for path in aside}:
            self.run(number, "mount", "-t", "tmpfs", "-o", "mode=755", "none", outermost)
        for path, place in aside.items():
            self.run(number, "sh", "-c", 'umask 022; mkdir -p "$1" && mount --bind "$0" "$1"', place, path)
