"""What the status page tells to whom, and its metrics."""

import os
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import browser
from support.sandbox import LIMIT
from support.scheduling import Scheduler

SCRIPT = "print('out' + 'put-secret')\nraise ValueError('trace' + 'back-secret')"


def test_output_is_withheld_from_a_proxy_and_metrics_count_the_jobs(here):
    with Scheduler(here) as queue:
        number = queue.detach("-q", "--pool", "a", here.write("boom.py", SCRIPT))
        assert "traceback-secret" in queue.until(number, "failed")["report"]["ranks"][0]["traceback"]
        assert "output-secret" in queue.get(f"/jobs/{number}")
        proxied = {"X-Forwarded-For": "192.0.2.1"}
        shown = queue.get(f"/jobs/{number}", **proxied)
        assert f"mpjctl logs {number}" in shown
        assert "secret" not in shown + str(queue.get(f"/api/jobs/{number}", **proxied))

        browser.submit(queue, 3, hold=True, pool="a")
        browser.submit(queue, hold=True, user='quo"te\\')
        for _ in range(2):  # a scrape must not count a job again
            families = text_string_to_metric_families(queue.get("/metrics"))
            found = {(one.name, *sorted(one.labels.values())): one.value for each in families for one in each.samples}
            assert found["mpj_jobs_ended_total", "default.a", "failed"] == found["mpj_nodes", "up"] == 1
            assert (found["mpj_jobs", "default.a", "held"], found["mpj_jobs", "default.a", "waiting"]) == (3, 0)
            assert found["mpj_jobs", 'default.quo"te\\', "held"] == 1
            assert found["mpj_cpu_used_seconds_total", "default.a", "failed"] > 0


@pytest.mark.rig
def test_output_is_withheld_from_another_account_on_the_machine(here):
    with Scheduler(here) as queue:
        queue.until(number := queue.detach(here.write("boom.py", SCRIPT)), "failed")
        source = f"""if True:
            import http.client, os, encodings.idna
            os.setuid({os.geteuid() + 65534})
            (client := http.client.HTTPConnection("127.0.0.1", {queue.page_port})).request("GET", "/jobs/{number}")
            print(client.getresponse().read().decode())"""
        shown = subprocess.check_output([sys.executable, "-c", source], text=True, timeout=LIMIT)
        assert f"mpjctl logs {number}" in shown and "secret" not in shown
