"""Releases side by side, and the steps of docs/upgrading.md."""

import contextlib
import json
import shutil

import pytest
from support import releases
from support.loopback import HOSTS, Daemons, use_stand_in_ssh
from support.sandbox import LIMIT, wait_until
from support.scheduling import Scheduler
from support.wheels import make_wheel

pytestmark = [pytest.mark.upgrade, pytest.mark.timeout(300)]
A, B = HOSTS
NAMES = {"released": "0.1.0 (protocol 1)", "current": "0.1.0 (protocol 2)", "incompatible": "100.0 (protocol 99)"}
CURRENT = {"PYTHONPATH": ""}
SUM = "from mpi4py import MPI\ndef main(): print(MPI.COMM_WORLD.allreduce(1))"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The variables that choose each release."""
    return {
        "released": releases.install_released(tmp_path_factory.mktemp("released")),
        "current": CURRENT,
        "newer": releases.install(tmp_path_factory.mktemp("newer"), VERSION="99.0"),
        "incompatible": releases.install(tmp_path_factory.mktemp("incompatible"), VERSION="100.0", PROTOCOL=99),
    }


@contextlib.contextmanager
def daemons_of(variables, here):
    daemons = Daemons(here.dir.parent / "daemons")
    daemons.box.env |= variables
    with daemons:
        daemons.attach(here)
        yield daemons
        here.assert_nothing_left()


def administer(here, daemons):
    for verb in ("status", "info", "boot", "clean", "halt"):
        result = here.command("mpjdaemon", verb, "--json", "--port", daemons.port, *HOSTS)
        assert [host["ok"] for host in json.loads(result.out)] == [True, True], result
    assert [daemon.wait(LIMIT) for daemon in daemons.running.values()] == [0, 0]


@pytest.mark.parametrize(("launcher", "nodes"), [("newer", "current"), ("current", "newer")])
def test_releases_with_one_protocol_run_each_others_jobs(here, release, launcher, nodes):
    with daemons_of(release[nodes], here) as daemons:
        here.env |= release[launcher]
        assert here.run("-n", 2, make_wheel(here.dir, {"app.py": SUM})).lines == ["2", "2"]
        failed = here.python(2, "from mpi4py import MPI\n1 / (1 - MPI.COMM_WORLD.rank)\nMPI.COMM_WORLD.Barrier()")
        assert f"rank 1 on {B} raised ZeroDivisionError" in failed.verdict
        assert here.python(2, "import time; time.sleep(60)", "--timeout", 3).status == 124
        options = f"n=2, hosts={HOSTS}, dport={daemons.port}, launcher='daemon'"
        called = here.command("python", "-c", f"import mpj; print(mpj.run(lambda x: -x, 1, {options}))")
        assert called.lines == ["[-1, -1]"]
        administer(here, daemons)


@pytest.mark.parametrize(
    ("launcher", "nodes"),
    [("current", "released"), ("released", "current"), ("current", "incompatible"), ("incompatible", "current")],
)
def test_another_protocol_refuses_jobs_but_is_watched_and_administered(here, release, launcher, nodes):
    with daemons_of(release[nodes], here) as daemons:
        here.env |= release[launcher]
        assert f"it runs mpjrun {NAMES[nodes]} and this is" in here.run("true").refusal(125)
        with Scheduler(here, daemons) as scheduler:
            wait_until(lambda: [node["state"] for node in scheduler.get("/api/nodes")] == ["up", "up"])
        administer(here, daemons)


def test_over_ssh_too_the_protocol_decides(here, release):
    use_stand_in_ssh(here)  # whose nodes have the current release
    assert here.run("-n", 2, "echo", "hi", env=release["newer"]).lines == ["hi", "hi"]
    assert f"{NAMES['current']} and this is 100.0" in here.run("true", env=release["incompatible"]).refusal(125)


def test_the_manuals_steps_lose_neither_a_running_job_nor_a_waiting_one(here, release):
    here.env |= release["released"]
    with daemons_of(release["released"], here) as daemons, Scheduler(here, daemons) as scheduler:
        script = "touch started; for _ in $(seq 2000); do test -e go && exit; sleep 0.1; done; exit 1"
        running = scheduler.detach("-n", 4, "sh", "-c", script)
        waiting = scheduler.detach("-n", 4, make_wheel(here.dir, {"app.py": SUM}))
        wait_until((here.dir / "started").exists)

        for daemon in daemons.running.values():
            daemon.terminate()
        here.env |= release["newer"]
        scheduler.process.terminate()
        scheduler.process.wait(LIMIT)
        scheduler.start()
        assert "scheduler 99.0" in scheduler.log()

        wait_until(lambda: [node["state"] for node in scheduler.get("/api/nodes")] == ["draining", "draining"])
        assert [scheduler.job(number)["state"] for number in (running, waiting)] == ["running", "waiting"]
        here.write("go", "")
        daemons.box.env |= release["newer"]
        for host in HOSTS:
            assert daemons.running[host].wait(LIMIT) == 0
            daemons.start(host)
        assert [scheduler.ctl("wait", number).status for number in (running, waiting)] == [0, 0]


def test_a_daemon_whose_files_are_replaced_runs_the_new_ones_or_asks_for_a_restart(here, tmp_path):
    site = tmp_path / "site"
    with daemons_of(releases.install(site), here) as daemons:
        wheel = make_wheel(here.dir, {"app.py": SUM})
        running = here.start("-n", 1, "sh", "-c", "echo up; read line", stdin=-1)
        running.read_until("up")

        releases.install(site, VERSION="99.0")
        (site / "mpj/rank/boot.py").rename(site / "mpj/rank/moved.py")  # which the daemon's own modules cannot know
        plan = site / "mpj/daemon/plan/plan.py"
        plan.write_text(plan.read_text().replace('"boot.py"', '"moved.py"'))
        assert here.run("-n", 2, wheel).lines == ["2", "2"]
        assert "files have changed" in daemons.log(A)
        assert running.finish(b"\n").status == 0

        releases.install(site, PROTOCOL=99)
        assert "another protocol while its daemon ran; restart the daemon" in here.run("true").refusal(125)
        shutil.rmtree(site)
        assert "was removed or replaced while its daemon ran" in here.run("true").refusal(125)
        administer(here, daemons)
