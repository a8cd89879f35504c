"""Starts through a warm daemon, beside Hydra and beside the floor; and the memory of a job."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from measure import ENV, HYDRA, MPJRUN, PROGRAMS, in_turn, output_of, report, run_parts, seconds

# isort: split
from support.loopback import HOSTS, Daemons


def starts():
    with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
        ENV["XDG_CONFIG_HOME"] = str(daemons.box.home / ".config")
        for work, ranks, program, rounds, target in [
            ("numpy + Allreduce", 4, "allreduce.py", 21, 1.7),
            ("numpy + Allreduce", 16, "allreduce.py", 9, 3),
            ("numpy + scipy.linalg + pandas", 16, "science.py", 5, 7),
        ]:
            job = ["-n", ranks, sys.executable, PROGRAMS / program]
            ours = [MPJRUN, "--launcher", "daemon", "-dport", daemons.port, "-hosts", HOSTS[0], *job]
            report(f"warm: {work}, {ranks} ranks", in_turn(ours, [HYDRA, *job], rounds), target)
            floor = [sys.executable, PROGRAMS / "floor.py", ranks, PROGRAMS / program]
            figures = in_turn(
                ours, floor, rounds, lambda words: seconds(words) if MPJRUN in words else float(output_of(words))
            )
            report("  the peer is the floor", figures, None)


def summed_pss(command):
    """Of the launcher and all below it, once every rank has done its work."""
    with subprocess.Popen(command, env=ENV, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        launcher, total = psutil.Process(job.pid), 0
        for process in [launcher, *launcher.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        job.communicate(b"\n", timeout=60)
    return total / 1e6


def memory():
    pause = "MPI.COMM_WORLD.rank or input('done\\n')\nMPI.COMM_WORLD.Barrier()"
    job = ["-n", "16", sys.executable, "-c", (PROGRAMS / "science.py").read_text() + pause]
    report("summed PSS of the pandas job, 16 ranks", in_turn([MPJRUN, *job], [HYDRA, *job], 1, summed_pss), 2, "MB")


if __name__ == "__main__":
    run_parts(starts, memory)
