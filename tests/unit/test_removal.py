"""Clean-up and the cache remove what is mpjrun's and unused, all of it, and nothing else."""

import asyncio
import errno
import fcntl
import os
import shutil
import threading
from types import SimpleNamespace

import pytest

from mpj.core.spec import Payload
from mpj.daemon.features.code import job_code
from mpj.daemon.staging.cache import Cache, Manifest
from mpj.daemon.staging.working_copy import WorkingCopy
from mpj.host import cleanup

DIGEST = "a" * 64


@pytest.fixture
def users(tmp_path):
    """A folder of the user's, which must keep its files."""
    (folder := tmp_path / "users/shipped").mkdir(parents=True)
    files = [folder / "result", folder / "manifest.json"]
    for file in files:
        file.write_text('{"size": 1}')
    yield folder
    assert all(file.exists() for file in files)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (cache := Cache()).folder.mkdir(parents=True)
    return cache


@pytest.mark.parametrize("link", ["job", "job/inner/link"])
def test_a_link_is_removed_and_not_followed(tmp_path, users, link):
    (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / link).symlink_to(users)
    cleanup.remove_tree(str(tmp_path / "job"))
    assert not os.path.lexists(tmp_path / "job")


def test_deep_and_read_only_folders_are_removed(tmp_path):
    (deepest := tmp_path.joinpath("job", *"d" * 300)).mkdir(parents=True)
    (deepest / "file").touch()
    deepest.chmod(0o500)
    (tmp_path / "job").chmod(0)
    descriptors = os.listdir("/proc/self/fd")
    cleanup.remove_tree(str(tmp_path / "job"))
    assert (os.listdir(tmp_path), os.listdir("/proc/self/fd")) == ([], descriptors)


def test_another_users_folder_is_left(users, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: users.stat().st_uid + 1)
    cleanup.remove_tree(str(users))


def test_emptying_the_cache_spares_what_others_put_there(cache, users):
    (cache.folder / DIGEST).symlink_to(users)
    (cache.folder / "notes").mkdir()
    (cache.folder / ("b" * 64) / "half-removed").mkdir(parents=True)
    cache.trim(0)
    assert sorted(os.listdir(cache.folder)) == [DIGEST, "notes"]


@pytest.mark.parametrize("replaced", ["", "/above", "/above/project"])
def test_a_link_in_place_of_the_shipped_folder_moves_no_file(users, tmp_path, monkeypatch, replaced):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (source := tmp_path / "source").mkdir()
    start = SimpleNamespace(job_id="job", label="", attempt=0, node=0)
    copy = WorkingCopy(start, "/above/project")
    copy.fill(str(source), None, threading.Event())
    shutil.rmtree(folder := copy.inside(f"/(shipped){replaced}"))
    os.symlink(users, folder)
    copy.remove(start, fetching=False)
    left = [path for path in (tmp_path / "state").rglob("*") if path.is_symlink() or not path.is_dir()]
    assert [os.readlink(path) for path in left] == [str(users)] * bool(replaced)


def test_code_in_use_is_kept_where_flock_on_a_folder_is_local_to_a_node(cache, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    building = cache.temporary()
    entry, _ = cache.publish(cache.temporary(), DIGEST, Manifest(1))
    assert (Cache().trim(0), building.exists(), entry.exists()) == (0, True, True)


def test_code_in_use_is_kept_where_the_file_system_cannot_lock_bytes(cache, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "fcntl", no_locks)
    entry, _ = cache.publish(cache.temporary(), DIGEST, Manifest(1))
    assert (Cache().trim(0), entry.exists()) == (0, True)


def test_a_shepherd_that_waits_for_the_lock_keeps_its_loop_running_and_can_be_ended(cache):
    async def wait_and_give_up():
        spec = SimpleNamespace(scripts=None, shipped=None)
        plan = SimpleNamespace(spec=spec, payloads=[Payload("app.whl", DIGEST, 1)])
        await asyncio.wait_for(job_code.install(plan, None), 0.05)

    fd = cache._lock(cache.folder, shared=False)
    with pytest.raises(TimeoutError):
        asyncio.run(wait_and_give_up())
    os.close(fd)
