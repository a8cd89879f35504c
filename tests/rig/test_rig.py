"""Three hosts with a real network between them. Commands run on rig1."""

import json
import re
import time

import pytest
from support.sandbox import wait_until
from support.wheels import make_wheel

pytestmark = pytest.mark.rig

EXCHANGE = """
import numpy as np
from mpi4py import MPI

def main():
    world = MPI.COMM_WORLD
    total = np.empty(1_000_000)
    world.Allreduce(np.ones(len(total)), total)
    names = world.alltoall([MPI.Get_processor_name()] * world.size)
    if world.rank == 0:
        print(int(total[-1]), *names)
"""
WAITS = "import time\nfrom mpi4py import MPI\nMPI.COMM_WORLD.barrier()\nprint('up')\ntime.sleep(600)"
EVERYWHERE = ["6 rig1 rig1 rig2 rig2 rig3 rig3"]


@pytest.fixture
def lab(here, rig):
    """The hosts with their daemons booted, as a user would."""
    rig.attach(here)
    here.write("machines", "rig1\nrig2\nrig3\n")
    here.write("app.py", EXCHANGE)
    booted = here.command("mpjboot", "machines")
    assert (booted.status, booted.out.count("started")) == (0, 3), booted
    here.flags = ["--launcher", "daemon"]
    yield here
    assert here.command("mpjhalt", "machines").status == 0


@pytest.mark.parametrize("launcher", ["daemon", "ssh"])
def test_a_wheel_that_only_the_launcher_has_runs_over_the_link(lab, rig, launcher):
    wheel = make_wheel(lab.dir, {"app.py": EXCHANGE + f"# {launcher}"})
    before = rig.received_bytes(3)
    with rig.hidden(lab.dir):
        assert lab.run("--launcher", launcher, "-f", "machines", "-n", 6, wheel).lines == EVERYWHERE
    assert rig.received_bytes(3) - before > 4_000_000


def test_a_shipped_folder_runs_where_it_does_not_exist(lab, rig):
    lab.write("project/main.py", "import helper; print(open('data').read(), helper.WORD)")
    lab.write("project/helper.py", "WORD = 'helped'")
    lab.write("project/data", "read")
    with rig.hidden(lab.dir):
        refusal = lab.run("-hosts", "rig2", "main.py", cwd=lab.dir / "project").refusal(2)
        assert re.search("on rig2: the working folder .*project does not exist; bring it with --ship", refusal)
        assert lab.run("-hosts", "rig2,rig3", "-src", "main.py", cwd=lab.dir / "project").lines == ["read helped"] * 2


@pytest.mark.parametrize("launcher", ["daemon", "ssh"])
def test_every_name_of_a_machine_is_one_node(lab, launcher):
    lab.write("mpjdev.conf", "RIG2@0@0\nrig2.lab@0@1\nalias2@0@2\n[fd77::2]@0@3\n10.77.0.3@0@4")
    result = lab.run("--launcher", launcher, "--conf", "mpjdev.conf", "sh", "-c", "echo $MPJ_HOST $MPJ_LOCAL_SIZE")
    assert result.lines == ["10.77.0.3 1", "RIG2 4", "alias2 4", "fd77::2 4", "rig2.lab 4"]


def test_a_line_that_two_daemons_claim_is_refused(lab):
    lab.write("mpjdev.conf", "rig2@0@0\n172.17.0.1@0@1\n172.17.0.1@0@2")
    assert "mpjdev.conf:2-3: 172.17.0.1: the daemons at" in lab.run("--conf", "mpjdev.conf", "true").refusal(2)


def test_one_job_mixes_this_machine_a_daemon_and_ssh(lab):
    assert lab.command("mpjhalt", "rig1", "rig3").status == 0
    assert lab.run("--launcher", "auto", "-hosts", "localhost,rig2,rig3", "-n", 6, "app:main").lines == EVERYWHERE
    assert lab.command("mpjdaemon", "status", "machines").status == 1


@pytest.mark.parametrize(
    ("library", "low"),  # each has its own ports, since UCX's stay taken for a minute
    [({}, 20000), ({"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}, 20010)],
    ids=["ucx", "ofi"],
)
def test_a_firewall_need_open_only_the_daemons_and_the_confs_ports(lab, rig, library, low):
    ports = [low + offset for offset in (0, 2, 0, 0, 2, 0)]
    lab.write("mpjdev.conf", "".join(f"rig{rank // 2 + 1}@{port}@{rank}\n" for rank, port in enumerate(ports)))
    with rig.firewall(f"10055, {low}-{low + 3}"):
        assert lab.run("--conf", "mpjdev.conf", "--timeout", 40, "app:main", env=library).lines == EVERYWHERE


def test_two_jobs_run_at_once(lab):
    waiting = lab.start("-f", "machines", lab.write("waits.py", WAITS))
    waiting.read_until("up", 3)
    assert lab.run("-f", "machines", "-n", 6, "app:main").lines == EVERYWHERE
    assert [len(host["jobs"]) for host in json.loads(lab.command("mpjdaemon", "info", "--json").out)] == [1, 1, 1]
    waiting.terminate()
    assert waiting.finish().status == 143


@pytest.mark.parametrize("launcher", ["daemon", "ssh"])
def test_a_partition_ends_the_job_on_both_sides(lab, rig, launcher):
    job = lab.start("--launcher", launcher, "--lease", 3, "-hosts", "rig2,rig3", lab.write("waits.py", WAITS))
    job.read_until("up", 2)
    with rig.cut_off(3):
        result = job.finish()
        wait_until(
            lambda: (
                not any("mpj/rank/boot.py" in line or "waits.py" in line for line in lab.command_lines())
                and not list(rig.folder.glob("rig3/tmp/*"))
            ),
            15,
        )
    assert result.status == 125
    assert result.verdict.startswith("mpjrun: lost rig3: nothing was heard from it within the lease of 3 s")


def test_strangers_do_not_disturb_a_job(lab, tmp_path):
    flood = """
        import socket, sys
        idle = [socket.create_connection(("rig2", 10055)) for _ in range(500)]
        for count in range(100):
            idle.append(socket.create_connection(("rig2", 10055)))
            idle[-1].send(b"\\x16\\3\\1\\x20\\0" if count % 2 else bytes(range(256)))
        print("flooding")
        sys.stdin.read()
        """
    job = lab.start("-hosts", "rig2,rig3", "sh", "-c", "echo up; cat", stdin=-1)
    job.read_until("up", 2)
    strangers = lab.spawn("python", "-u", lab.write("flood.py", flood), stdin=-1)
    strangers.read_until("flooding")
    other = {"XDG_CONFIG_HOME": str(tmp_path / "other")}
    assert "there is no cluster key" in lab.run("-hosts", "rig2", "true", env=other).refusal(2)
    lab.command("mpjdaemon", "init", env=other)
    assert "different cluster key" in lab.run("--launcher", "auto", "-hosts", "rig2", "true", env=other).refusal(125)
    assert lab.run("-f", "machines", "-n", 6, "app:main").lines == EVERYWHERE
    assert strangers.finish(b"").status == 0
    assert job.finish(b"still here\n").lines == ["still here", "up", "up"]


def test_nodes_meet_without_a_launcher(lab, rig):
    assert lab.command("mpjhalt", "machines").status == 0  # booting has installed the key
    lab.write("mpjdev.conf", "".join(f"rig{rank // 2 + 1}@0@{rank}\n" for rank in range(6)))
    nodes = {}
    for number in (3, 1, 2):
        lab.prefix = rig.on(number)
        nodes[number] = lab.spawn("mpjdaemon", "run", "--conf", "mpjdev.conf", "app:main", env=rig.env(number))
        time.sleep(0.3)
    lab.prefix = rig.on(1)
    assert [nodes[number].finish().lines for number in (1, 2, 3)] == [EVERYWHERE, [], []]
