"""What the scheduler makes of a database that is damaged, emptied or out of date."""

import sqlite3

import pytest
from msgspec.structs import replace

from mpj.core.errors import UserError
from mpj.scheduler.allocation import Grant, Need
from mpj.scheduler.folder import Folder
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.server.storage.recovery import Recovery
from mpj.scheduler.server.storage.store import Store


@pytest.fixture
def folder(tmp_path):
    """Job 1 runs and job 2 waits. `old.db` is a backup from before either."""
    (folder := Folder(tmp_path)).jobs.mkdir()
    store = Store(folder.database)
    store._db.execute("VACUUM INTO ?", [str(tmp_path / "old.db")])
    recovery = Recovery(folder, store)
    running, waiting = submit(store, "a"), submit(store, "b")
    running.state, running.grant = "running", Grant(id=1, shares=[], launcher="here")
    store.save([running], {})
    for job in (running, waiting):
        recovery.job_changed(job)
    store._db.close()
    return folder


def submit(store, token):
    job = QueuedJob(token=token, need=Need(ranks=1), pool="a.b", detached=True, since=0, submitted=0)
    store.add([(job, "{}")], [])
    return job


def test_a_sound_database_is_left_as_it_is(folder, caplog):
    Recovery(folder, store := Store(folder.database))
    assert (store.numbers(), caplog.text, folder.loss_mark.exists()) == ({1, 2}, "", False)


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
        lambda path: path.with_name("old.db").rename(path),
    ],
)
def test_started_jobs_are_put_back_and_no_number_is_used_again(folder, caplog, harm):
    harm(folder.database)
    Recovery(folder, store := Store(folder.database))
    assert [(job.number, job.state) for job in store.active()] == [(1, "running")]
    assert submit(store, "c").number == 3
    assert "has lost jobs" in caplog.text


def test_a_job_that_waits_in_a_backup_and_has_started_since_does_not_wait_again(folder):
    store = Store(folder.database)
    store.save([replace(store.by_number(1), state="waiting", grant=None)], {})
    Recovery(folder, store)
    assert [job.state for job in store.active()] == ["running", "waiting"]


@pytest.mark.parametrize("offset", [0, 4096, 8192])
def test_a_damaged_file_is_refused_with_advice_and_not_changed(folder, offset):
    content = bytearray(folder.database.read_bytes())
    content[offset : offset + 4096] = b"\xff" * 4096
    folder.database.write_bytes(content)
    with pytest.raises(UserError, match=r"is damaged.*move it aside"):
        Store(folder.database)
    assert folder.database.read_bytes() == content


def test_a_garbled_record_is_named(folder):
    with sqlite3.connect(folder.database) as db:
        db.execute("UPDATE jobs SET job = '{'")
    with pytest.raises(UserError, match="is damaged"):
        Store(folder.database).active()


def test_the_write_ahead_log_of_an_emptied_database_is_kept(folder):
    folder.database.write_bytes(b"")
    (folder.path / "queue.db-wal").write_bytes(b"changes")
    Store(folder.database)
    assert [path.read_bytes() for path in folder.path.glob("*.found-*")] == [b"changes"]
