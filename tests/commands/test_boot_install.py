"""`mpjboot --install`, on hosts that a stand-in for ssh gives homes of their own and no sight of our environment."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import loopback
from support.sandbox import wait_until

import mpj

pytestmark = pytest.mark.slow

A, B = loopback.HOSTS
# A host's ~/.login may change its PATH or its limits.
SSH = f"""#!/bin/sh
while :; do case $1 in -o) shift 2;; -*) shift;; *) break;; esac; done
host=$1; shift
cd -P "$HOME/$host" 2>/dev/null || {{ echo "ssh: Could not resolve hostname $host" >&2; exit 255; }}
echo "A talkative login script"
PATH=/usr/bin:/bin; test -e .login && . ./.login
exec /usr/bin/env -i PATH="$PATH" HOME="$PWD" TMPDIR="$TMPDIR" TEST_MARK="$TEST_MARK" \\
  SSH_CONNECTION="127.0.0.1 1 $host 22" /bin/sh -c "$(echo "$*" | /bin/sed 's#{sys.prefix}/#/nowhere/#g')"
"""
WHICH_MPJRUN = "import os, psutil; print(psutil.Process(os.getppid()).parent().cmdline()[0])"


class Hosts:
    def __init__(self, here):
        self.here, self.port = here, loopback.free_port()
        loopback.use_stand_in_ssh(here)
        (here.home / "ssh").write_text(SSH)

    def add(self, host, login=""):
        """Returns the folder of its installs. The home has a name that a shell must be given in quotes."""
        (home := self.here.home / f"it's {host}").mkdir()
        (self.here.home / host).symlink_to(home)
        (home / ".login").write_text(login)
        return home / ".local/share/mpj/installs"

    def ask(self, verb, *words, **settings):
        ssh = ["--launcher-exec", "ssh"] if verb == "boot" else []
        result = self.here.command("mpjdaemon", verb, "--json", "-dport", self.port, *ssh, *words, **settings)
        answers = json.loads(result.out or pytest.fail(result.err))
        assert result.status == (not all(answer["ok"] for answer in answers))
        return answers

    def install(self, *hosts, **settings):
        answers = self.ask("boot", "--install", *hosts, **settings)
        return [(answer["state"], answer.get("install")) for answer in answers]


@pytest.fixture
def hosts(here):
    return Hosts(here)


def release(here, version):
    """The variables with which our commands are those of another release."""
    copy = shutil.copytree(Path(mpj.__file__).parent, here.dir / version / "mpj")
    with (copy / "core/version.py").open("a") as file:
        file.write(f"VERSION = {version!r}\n")
    return {"PYTHONPATH": str(copy.parent)}


def test_hosts_that_share_a_home_get_one_copy_which_every_route_finds(here, hosts):
    installs = hosts.add(A)
    home = here.home / A
    (here.home / B).symlink_to(home)
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/mpjctl").write_text("the user's own")
    assert "mpjboot --install" in here.run("true").refusal(125)

    assert [state for state, _ in hosts.install(A, B)] == ["started"] * 2
    (install,) = installs.iterdir()
    assert hosts.install(A) == [("already running", "unchanged")]
    assert (home / ".local/bin/mpjctl").read_text() == "the user's own"
    program = "from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1))"
    on_the_host = [home / ".local/bin/mpjrun", "-n", 2, here.write("app.py", program)]
    assert here.command(*on_the_host, env={"PATH": "/usr/bin:/bin"}).lines == ["2", "2"]

    hosts.ask("halt", A, B)
    assert here.run("-n", 2, "echo", "hello").lines == ["hello"] * 2
    (booted,) = hosts.ask("boot", B)
    assert booted["python"] == f"{install}/bin/python"


def test_an_upgrade_loses_no_job_and_refuses_none(here, hosts):
    installs = hosts.add(A)
    earlier = release(here, "0.0.9")
    assert hosts.install(A, env=earlier) == [("started", "installed")]
    (old,) = installs.iterdir()
    here.flags = ["--launcher", "daemon", "-dport", hosts.port, "-hosts", A]
    job = here.start("sh", "-c", "echo up; until test -e go; do sleep 0.05; done; echo done", env=earlier)
    job.read_until("up")

    assert hosts.install(A) == [("restarts when idle", "upgraded")]
    assert hosts.install(A) == [("restarts when idle", "unchanged")]
    (new,) = set(installs.iterdir()) - {old}
    assert here.python(1, WHICH_MPJRUN).lines == [f"{new}/bin/python"]
    assert old.exists()

    here.write("go", "")
    assert job.finish().lines == ["done", "up"]
    wait_until(lambda: hosts.ask("status", A)[0].get("python") == f"{new}/bin/python")
    assert list(installs.iterdir()) == [new]


def test_each_bad_host_is_explained_and_left_with_no_install(here, hosts):
    full, bare = hosts.add(A, "ulimit -f 200"), hosts.add(B, "PATH=/nowhere")
    states = [state for state, _ in hosts.install(A, B, "127.0.0.4")]
    assert states == [
        f"cannot write in {full.parent}: File too large; see `ulimit -f`",
        "it has no python3 on PATH; install one there",
        "ssh: Could not resolve hostname 127.0.0.4",
    ]
    assert [path.name for path in full.parent.iterdir()] == ["lock"]
    assert not bare.parent.exists()
