"""The time from command to first output on YARN, beside `yarn application -list`, which is one call by Hadoop's client.

Run `make test-yarn` first, for Hadoop's jars. HADOOP chooses the release.
"""

import subprocess
import tempfile
import time
from pathlib import Path

from measure import ENV, MPJRUN, PROGRAMS, TIME_LIMIT, in_turn, report
from support.hadoop import HADOOP, Yarn


def first_output(command):
    start = time.perf_counter()
    with subprocess.Popen(command, env=ENV, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.read(1)
        seconds = time.perf_counter() - start
        process.communicate(timeout=TIME_LIMIT)
    assert process.returncode == 0
    return seconds


with tempfile.TemporaryDirectory() as folder, Yarn(Path(folder), heartbeat_ms=1000) as yarn:
    ENV |= {"HADOOP_CONF_DIR": str(yarn.conf), "PATH": f"{folder}/bin:{ENV['PATH']}", "XDG_CACHE_HOME": folder}
    job = [MPJRUN, "--queue", "--scheduler", "yarn:", "-n", "6", "-nn", "3", PROGRAMS.parent.parent / "examples/pi.py"]
    print(f"Hadoop {HADOOP}; the first run, which compiles the master, takes {first_output(job):.1f} s")
    report(
        "6 ranks in 3 containers, to the first output",
        in_turn(job, ["yarn", "application", "-list"], 7, first_output),
        None,
    )
