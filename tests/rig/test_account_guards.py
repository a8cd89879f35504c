"""Under --accounts, with real users: what binds a job's user, and what root refuses to read or run."""

import json
import os
import shutil
import signal
import struct
import tempfile
from pathlib import Path

import psutil
import pytest
from support.lab import NODES, UIDS, Lab
from support.sandbox import wait_until

pytestmark = pytest.mark.rig

BOB = UIDS["bob"]
SETTINGS = "pools_file = 'pools/all.toml'\ngenerator = {{command = {}, every = 0.2}}\n"
UNDO = "only an administrator may undo what carol did"
DRMAA_RELEASE = """
import sys
from mpj import drmaa
with drmaa.Session() as session:
    session.control(sys.argv[1], drmaa.JobControlAction.HOLD)
    session.control(sys.argv[1], drmaa.JobControlAction.RELEASE)
"""


@pytest.fixture(scope="module")
def lab():
    with Lab() as lab:
        lab.configure()
        for number in NODES:
            lab.start(number, "serve", "--accounts")
        lab.start_scheduler()
        yield lab


@pytest.fixture
def site(lab):
    """A folder of root's, with settings whose generator notes each of its runs. bob owns the folder `bobs` in it."""
    site = Path(tempfile.mkdtemp(dir=lab.folder))
    for folder in (site, site / "pools", site / "bin", site / "bobs"):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
    for script in (site / "bin/generate", site / "bobs/generate"):
        script.write_text(f"#!/bin/sh\necho >> {site}/ran\necho '[groups.made.pools.here]'\n")
        script.chmod(0o755)
    (site / "bobs/sh").symlink_to("/bin/sh")
    os.chown(site / "bobs", BOB, BOB)
    configure(site, "bin/generate")
    return site


def configure(site, *command):
    (site / "scheduler.toml").write_text(SETTINGS.format(json.dumps(command)))


def ctl(user, *words):
    return user.command("mpjctl", *words)


def record(user, number):
    return json.loads(ctl(user, "show", "--json", number).out)


def test_a_user_cannot_undo_an_administrators_hold(lab):
    bob, carol = lab.users["bob"], lab.users["carol"]
    (job,) = bob.run("--detach", "--hold", "true").lines
    (array,) = bob.run("--detach", "--hold", "--array", "1-2", "true").lines
    assert ctl(carol, "hold", job, f"{array}_2").status == 0
    lab.stop(1)
    lab.start_scheduler()
    for held in (job, array, f"{array}_2"):
        assert ctl(bob, "hold", held).status == 0
        assert UNDO in ctl(bob, "release", held).refusal(2)
    assert UNDO in bob.command("python", "-c", DRMAA_RELEASE, job, env={"MPJ_SCHEDULER": "localhost"}).err
    assert record(bob, job)["reason"] == "it is held by carol; only an administrator can release it"
    assert ctl(bob, "release", f"{array}_1").status == ctl(carol, "release", job, f"{array}_2").status == 0
    assert ctl(bob, "wait", job, array).status == 0


def test_a_user_cannot_undo_an_administrators_suspension(lab):
    bob, carol = lab.users["bob"], lab.users["carol"]
    running = bob.start("--queue", "sh", "-c", "echo $$; exec sleep 600")
    rank = psutil.Process(int(*running.read_until(r"(\d+)\n")))
    (job,) = (each["id"] for each in json.loads(ctl(bob, "jobs", "--json").out))
    assert ctl(carol, "suspend", job).status == 0
    wait_until(lambda: rank.status() == psutil.STATUS_STOPPED)
    assert ctl(bob, "suspend", job).status == 0
    assert UNDO in ctl(bob, "resume", job).refusal(2)

    os.kill(running.pid, signal.SIGTSTP)  # with no shell to stop for, this is Ctrl-Z and then `fg`
    assert ctl(bob, "show", job).status == 0  # which goes to the nodes after those signals
    assert (record(bob, job)["state"], rank.status()) == ("suspended", psutil.STATUS_STOPPED)

    assert ctl(carol, "resume", job).status == 0
    wait_until(lambda: rank.status() != psutil.STATUS_STOPPED)
    assert ctl(bob, "cancel", job).status == 0
    assert running.finish().status == 143


def test_a_jobs_variables_are_closed_to_others_and_gone_when_it_ends(lab):
    def copies():
        return [path for path in state.rglob("*") if path.is_file() and b"alices-password" in path.read_bytes()]

    alice, state = lab.users["alice"], lab.users["root"].home / ".local/state/mpj/queue"
    (job,) = alice.run("--detach", "--hold", "true", env={"TOKEN": "alices-password"}).lines
    assert "denied" in lab.users["bob"].command("cat", copies()[0]).err
    assert ctl(alice, "release", job).status == ctl(alice, "wait", job).status == 0
    assert not copies()


def let_bob_write(path):
    """By an ACL, in the kernel's format: a version, and then a tag, rights and an id for each entry."""
    entries = [(0x01, 7, -1), (0x02, 7, BOB), (0x04, 5, -1), (0x10, 7, -1), (0x20, 5, -1)]
    packed = b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", struct.pack("<I", 2) + packed)


def give(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.chown(path, BOB, BOB)


def link_through_bobs(site):
    (site / "bobs/hop").symlink_to(site / "bin")
    (site / "link").symlink_to("bobs/hop/generate")
    configure(site, "./link")


# Each fault, with the file that the refusal must blame.
FAULTS = {
    "settings": (lambda site: give(site / "scheduler.toml"), "scheduler.toml"),
    "a group's folder": (lambda site: site.chmod(0o775), ""),
    "a sticky folder": (lambda site: (site / "pools").chmod(0o1777), "pools"),
    "an ACL": (lambda site: let_bob_write(site / "bin"), "bin"),
    "pools file": (lambda site: give(site / "pools/all.toml"), "pools/all.toml"),
    "generator": (lambda site: give(site / "bin/generate"), "bin/generate"),
    "a link on the way": (link_through_bobs, "bobs"),
    "an argument": (lambda site: configure(site, "/bin/sh", "bobs/generate"), "bobs"),
    "a shell's line": (lambda site: configure(site, "/bin/sh", "-c", "true;bobs/generate>/dev/null"), "bobs"),
    "PATH": (lambda site: configure(site, "generate"), "bobs"),
    "interpreter": (lambda site: (site / "bin/generate").write_text(f"#!{site}/bobs/sh\n"), "bobs"),
    "interpreter on PATH": (lambda site: (site / "bin/generate").write_text("#!/usr/bin/env generate\n"), "bobs"),
    "database": (lambda site: give(site / "state/mpj/queue/queue.db"), "state/mpj/queue/queue.db"),
    "record": (lambda site: give(site / "state/mpj/queue/jobs/1/record"), "state/mpj/queue/jobs/1/record"),
    "modules": (lambda site: give(site / "modules/late.py"), "modules/late.py"),
}


def schedule(lab, site, **settings):
    root = lab.users["root"]
    env = {"XDG_STATE_HOME": f"{site}/state", "PYTHONPATH": f"{site}/modules"}
    env["PATH"] = f"{root.env['PATH']}:{site}/bobs"
    flags = "--accounts", "--listen", "127.0.0.1:26000", "--page", "none"
    return root.spawn("mpjdaemon", "schedule", *flags, "--config", site / "scheduler.toml", env=env, **settings)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_scheduler_does_not_start_with_a_file_that_a_user_could_change(lab, site, fault):
    make, blamed = FAULTS[fault]
    make(site)
    assert f"so {site / blamed} must be root's alone" in schedule(lab, site).finish().refusal(2)
    assert not (site / "ran").exists()


@pytest.mark.parametrize("variable", ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "PYTHONPATH", "LD_LIBRARY_PATH"])
def test_nor_does_a_daemon(lab, site, variable):
    root = lab.users["root"]
    shutil.copytree(root.home / ".config/mpj", site / "bobs/mpj")
    refused = root.command("mpjdaemon", "serve", "--accounts", env={variable: f"{site}/bobs"})
    assert f"so {site}/bobs must be root's alone" in refused.refusal(2)


def test_a_reload_is_refused_until_the_files_are_roots_again(lab, site):
    def pools():
        result = ctl(lab.users["bob"], "--scheduler", "localhost:26000", "pools")
        return result.out + result.err

    scheduler = schedule(lab, site)
    scheduler.read_until("listening on", stream=scheduler.stderr)

    give(site / "bin/generate")
    wait_until(lambda: f"{site}/bin/generate must be root's alone" in pools())
    (site / "ran").unlink()
    os.chown(site / "bin", BOB, BOB)
    wait_until(lambda: f"{site}/bin must be root's alone" in pools())
    assert not (site / "ran").exists()

    give(site / "other.toml")
    (site / "other.toml").write_text("[groups.bobs.pools.own]\nmin = 1\n")
    (site / "scheduler.toml").write_text("pools_file = 'other.toml'\n")
    wait_until(lambda: f"{site}/other.toml must be root's alone" in pools())
    assert ("made.here" in pools(), "bobs.own" in pools()) == (True, False)

    os.chown(site / "other.toml", 0, 0)
    wait_until(lambda: "bobs.own" in pools())
    assert "must be root's" not in pools()
    scheduler.terminate()
    assert scheduler.finish().status == 0
