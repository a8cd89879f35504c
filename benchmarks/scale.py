"""How time and memory grow with ten times the ranks, hosts, lines or output, and what a node costs the coordinator."""

import functools
import re
import sys
import tempfile
from pathlib import Path

from measure import BIN, ENV, HYDRA, MPJRUN, PROGRAMS, growth, in_turn, output_of, report, run_parts
from support.sandbox import Sandbox, wait_until

# A process's peak memory starts at its parent's, so the parent must be small.
_METER = """
import os, sys, time
start = time.perf_counter()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, 1, 0)])
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1000, usage.ru_utime + usage.ru_stime)
sys.exit(bool(status))
"""


def cost(*words):
    """Seconds, the peak megabytes of mpjrun's largest process, and its CPU seconds."""
    return tuple(map(float, output_of([sys.executable, "-c", _METER, MPJRUN, *words]).split()))


def grows(work, words, small):
    for index, unit in enumerate(["s", "MB"]):
        growth(work, lambda size, index=index: cost(*words(size))[index], small, unit)


def one_node():
    grows("ranks of true", lambda size: ["-n", size, "true"], 100)
    job = ["-n", 1000, "true"]
    report("1,000 ranks of true", in_turn([MPJRUN, *job], [HYDRA, *job], 3), None)
    grows("MB of output", lambda size: ["-n", 4, "head", "-c", size * 250_000, "/dev/zero"], 100)


def files():
    def written(flag, line, count):
        Path(folder, "file").write_text("".join(line.format(rank // 10, rank) for rank in range(count)))
        return ["--dry-run", flag, f"{folder}/file", "true"]

    with tempfile.TemporaryDirectory() as folder:
        grows("conf lines", functools.partial(written, "--conf", "node{}@0@{}\n"), 100_000)
        grows("hosts in a file", functools.partial(written, "-f", "node{1}:2\n"), 10_000)


def daemons():
    """Each has one rank. The ranks are not below mpjrun, so its usage is the coordinator's alone."""
    with tempfile.TemporaryDirectory() as folder:
        box, port = Sandbox(Path(folder)), 0
        ENV["XDG_CONFIG_HOME"] = box.env["XDG_CONFIG_HOME"] = folder
        try:
            box.command(BIN / "mpjdaemon", "init")
            for number in range(1, 65):
                with (log := box.home / "log").open("a") as file:
                    box.spawn("mpjdaemon", "serve", "--listen", f"127.0.1.{number}:{port}", stderr=file)
                port = wait_until(lambda: re.search(r"listening on \S+:(\d+)\n", log.read_text()))[1]
            wait_until(lambda: log.read_text().count("listening") == 64)

            def words(count):
                return ["-dport", port, "-hosts", f"127.0.1.[1-{count}]", sys.executable, PROGRAMS / "exchange.py"]

            grows("daemons in a PMI exchange", words, 6)
            few, many = (sorted(cost(*words(count)) for _ in range(5))[2] for count in (2, 64))
            each = [(high - low) / 62 * 1000 for low, high in zip(few, many, strict=True)]
            print(f"64 daemons: {many[0]:.2f} s; a node costs the coordinator {each[2]:.1f} ms and {each[1]:.0f} kB")
        finally:
            box.close()


if __name__ == "__main__":
    run_parts(one_node, files, daemons)
