"""A full disk is named with its host, and a job's limits are those of the manual."""

import os

import pytest

HOST = os.uname().nodename


def on_small_disk(here, script, folder="small", size="256k"):
    (here.dir / "small").mkdir()
    return here.command("unshare", "-rm", "bash", "-c", f"mount -t tmpfs -o size={size} x {folder} || exit; {script}")


@pytest.mark.rig
@pytest.mark.parametrize(
    ("spare", "command"),
    [
        (0, "TMPDIR=$PWD/small mpjrun -n 2 true"),
        (0, "mpjrun --report small/report.json true"),
        (0, "XDG_CONFIG_HOME=$PWD/small mpjdaemon init"),
        (8, "TMPDIR=$PWD/small mpjrun --ship code true"),
        (8, "cat code/data | TMPDIR=$PWD/small mpjrun -f /dev/stdin true"),
    ],
)
def test_a_full_disk_is_named(here, spare, command):
    here.write("code/data", "a\n" * 20_000)
    message = on_small_disk(here, f"head -c {256 - spare}k /dev/zero > small/fill; {command}").refusal(125)
    assert all(part in message for part in ("small", HOST, "No space left"))


@pytest.mark.rig
def test_a_bus_error_names_a_full_shared_memory(here):
    here.write(
        "app.py",
        """
        import mmap, tempfile
        file = tempfile.TemporaryFile(dir="/dev/shm")
        file.truncate(1 << 20)
        mmap.mmap(file.fileno(), 0).write(bytes(1 << 20))
        """,
    )
    result = on_small_disk(here, "mpjrun -n 1 app.py", "/dev/shm")
    assert (result.status, "/dev/shm" in result.err) == (135, True), result.err


@pytest.mark.rig
def test_one_jobs_log_leaves_room_for_the_queue(here):
    script = """
        export XDG_STATE_HOME=$PWD/small
        mpjdaemon schedule --listen 127.0.0.1:0 --page none 2>/dev/null & trap "kill $!" EXIT
        for _ in $(seq 200); do mpjctl nodes &>/dev/null && break; sleep 0.1; done
        mpjctl wait $(mpjrun --detach sh -c 'yes | head -c 20000000; echo last') && mpjctl logs 1 | grep -vx y
        mpjctl logs -f $(mpjrun --detach echo spared)
    """
    result = on_small_disk(here, script, size="5m")
    assert all(part in result.out for part in ("nearly full", "last\n", "spared\n")), result


def test_a_report_that_does_not_fit_keeps_the_jobs_own_error(here):
    result = here.run("--report", "/dev/full", "--launcher", "daemon", "-hosts", "127.0.0.1", "true")
    assert all(part in result.err for part in ("cluster key", f"/dev/full on {HOST}")), result.err


def test_as_many_ranks_run_as_the_limit_on_open_files_allows(here):
    script = "ulimit -n 128; mpjrun -n 24 true && mpjrun -n 25 true"
    assert "allows 128, which is enough for 24" in here.command("sh", "-c", script).refusal(125)
