"""Arrays and dependencies through the commands, with one scheduler. tests/unit/test_backlog.py has the rules."""

import json

from support.scheduling import Scheduler

TASK = 'echo "task $MPJ_TASK_ID"; [ $MPJ_TASK_ID != 5 ] || exit 3'


def test_a_pipeline_of_arrays_and_dependents_survives_a_restart(here):
    with Scheduler(here) as queue:
        files = ["-errfile-pattern", "%j-%a.err", "--report", "%j.json"]
        array = queue.detach("--hold", "--array", "1-5:2%1", "--name", "sweep", "-genvnone", *files, "sh", "-c", TASK)
        never = queue.detach("--after", array, "true")
        nor = queue.detach("--after", never, "true")
        last = queue.detach("--after", f"{array}_1", "--after-any", f"{array},{nor}", "cat", f"{array}-5.err")
        rows = [line.split()[0] for line in queue.ctl("jobs").out.splitlines()[1:]]
        assert rows == [f"{array}_[1,3,5]", never, nor, last]
        queue.kill()
        queue.start()

        assert queue.ctl("release", "--name", "sweep").lines == []
        result = queue.ctl("wait", last, array, nor)
        assert result.status == 3
        assert f"job {array}_5: rank 0" in result.err
        assert f"job {nor}: its dependency, job {never}, never ran, because job {array}_5 failed: rank 0" in result.err
        assert queue.ctl("logs", f"{array}_1-3").lines == ["task 1", "task 3"]
        assert "exited with status 3" in queue.ctl("logs", last).out
        assert (here.dir / f"{array}-1.err").read_text() == ""
        assert [json.loads((here.dir / f"{number}.json").read_text())["status"] for number in (1, 2, 3)] == [0, 0, 3]

        held = queue.detach("--hold", "--array", "0-999", "true")
        assert queue.ctl("cancel", f"{array}-{held}").lines == []
        assert "1,000 of 1,000 jobs did not succeed" in queue.ctl("wait", held).err
        (usage,) = json.loads(queue.ctl("usage", "--json").out)
        assert (usage["jobs"], usage["granted_cpu_seconds"] > 0) == (4, True)
        assert json.loads(queue.ctl("jobs", "--all", "--json", "--user", "nobody-else").out) == []
