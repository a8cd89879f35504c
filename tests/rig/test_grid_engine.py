"""Inside a real Grid Engine, and outside it through its DRMAA library."""

import signal

import pytest
from support.sandbox import BIN, wait_until

pytestmark = pytest.mark.rig

WHERE = """
import psutil
from mpi4py import MPI
started_by = {parent.name() for parent in psutil.Process().parents()} & {"sshd", "sge_execd"}
places = MPI.COMM_WORLD.gather(f"{MPI.Get_processor_name()}/{min(started_by, default='')}")
if places:
    print(*sorted(places))
"""


@pytest.fixture
def grid(here, site):
    site.attach(here, site.grid_engine)
    here.write("app.py", WHERE)
    yield here
    wait_until(lambda: not here.command("qstat").out)


def batch(box, *words):
    result = box.command("qsub", "-sync", "y", "-V", "-cwd", "-b", "y", "-j", "y", "-o", "log", *words)
    return result.status, (box.dir / "log").read_text()


def test_a_parallel_environment_starts_the_other_nodes_part(grid):
    assert batch(grid, "-pe", "mpi", 4, BIN / "mpjrun", "app.py") == (
        0,
        "rig2/sge_execd " * 2 + "rig3/sge_execd rig3/sge_execd\n",
    )


def test_one_that_starts_no_tasks_leaves_that_to_ssh(grid):
    status, log = batch(grid, "-pe", "loose", 2, BIN / "mpjrun", "app.py")
    assert (status, log) in [(0, "rig2/sge_execd rig3/sshd\n"), (0, "rig2/sshd rig3/sge_execd\n")]


def test_a_serial_job_has_one_slot(grid):
    status, log = batch(grid, BIN / "mpjrun", "-n", 2, "true")
    assert (status, "Grid Engine has granted 1" in log) == (2, True)


def test_from_outside_it_asks_through_drmaa(grid):
    grid.flags = ["--queue", "--scheduler", "drmaa:", "-q"]
    assert grid.run("-n", 4, "--mem", "200M", "app.py").lines == ["rig2/sshd rig2/sshd rig3/sshd rig3/sshd"]
    assert "did not grant the nodes" in grid.run("-n", 9, "true").refusal(125)


def test_the_slots_are_held_for_the_time_limit_and_released_when_mpjrun_is_killed(grid):
    job = grid.start("--queue", "--scheduler", "drmaa:", "--timeout", 3600, "-n", 2, "sh", "-c", "echo up; sleep 600")
    job.read_until("up", 2)
    assert "h_rt=3663 " in grid.command("qstat", "-r").out  # with the grace, and a minute to start
    job.kill()
    assert job.finish().status == -signal.SIGKILL
