"""Real jobs under a scheduler whose database has been emptied."""

import pytest
from support.sandbox import wait_until
from support.scheduling import Scheduler


@pytest.mark.slow
def test_jobs_run_on_and_logs_stay_with_or_without_a_copy_of_their_records(here, shared_daemons):
    shared_daemons.attach(here)
    folder = here.home / ".local/state/mpj/queue"
    program = "sh", "-c", "echo began; touch up$MPJ_JOB_ID; until test -e go; do sleep 0.05; done; echo ended"
    with Scheduler(here, shared_daemons, "max_log_mb = 0.001") as queue:
        known, stray = queue.detach(*program), queue.detach(*program)
        attached = here.start("--queue", "-q", *program)
        wait_until(lambda: len(list(here.dir.glob("up*"))) == 3)
        waiting = here.start("--queue", "-n", 4, "true")
        waiting.read_until("waits", stream=waiting.stderr)
        queue.kill()
        (folder / "queue.db").write_bytes(b"")
        (folder / "jobs" / stray / "record").unlink()  # an earlier release made none
        queue.start()
        assert "has lost jobs" in queue.log()
        wait_until(lambda: "it is left to run" in queue.log())
        queue.until(5, "waiting")
        here.write("go", "")
        assert queue.ctl("wait", known).status == 0
        assert attached.finish().lines == ["began", "ended"]
        wait_until(lambda: queue.ctl("logs", stray).lines == ["began", "ended"])
        assert waiting.finish().status == 0
        assert "max_log_mb" in queue.ctl("logs", "-f", queue.detach("seq", 100_000)).out
