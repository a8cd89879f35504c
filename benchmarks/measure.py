"""Timing two commands in turn, so that both meet the same machine."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
BIN = Path(sys.executable).parent
MPJRUN = str(BIN / "mpjrun")
HYDRA = shutil.which("mpiexec", path=BIN)
# That of this environment's MPI library.
PEER = [BIN / "mpirun", "--allow-run-as-root", "--oversubscribe"] if (BIN / "ompi_info").exists() else [HYDRA]
TIME_LIMIT = 300
sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for the package `support`

# Users do not have these set, and they change what is measured.
ENV = {name: value for name, value in os.environ.items() if name not in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")}


def output_of(command):
    words = [str(word) for word in command]
    done = subprocess.run(words, env=ENV, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=TIME_LIMIT)
    if done.returncode:
        sys.exit(f"{' '.join(words)} exited with status {done.returncode}")
    return done.stdout


def seconds(command):
    start = time.perf_counter()
    output_of(command)
    return time.perf_counter() - start


def in_turn(ours, theirs, rounds, measure=seconds):
    """The median of each side's figure, and the median of theirs / ours over the rounds."""
    measure(ours), measure(theirs)  # fill the page cache
    pairs = []
    for turn in range(rounds):
        step = -1 if turn % 2 else 1
        pairs.append([measure(command) for command in (ours, theirs)[::step]][::step])
    medians = [statistics.median(side) for side in zip(*pairs, strict=True)]
    return *medians, statistics.median(peer / us for us, peer in pairs)


def report(work, figures, target, unit="s"):
    """`target` is the least ratio that will do."""
    ours, theirs, ratio = figures
    verdict = "" if target is None else f"target {target:.2f}x {'met' if ratio >= target else 'MISSED'}"
    print(f"{work:58} ours {ours:7.3f} {unit:3} peer {theirs:7.3f} {unit:3} {ratio:5.2f}x  {verdict}", flush=True)


def growth(work, measure, small, unit="s"):
    """How a figure grows with ten times the work."""
    few, many = (statistics.median(measure(size) for _ in range(3)) for size in (small, 10 * small))
    print(
        f"{work:40} {small:>7,}: {few:8.3f} {unit:3} {10 * small:>9,}: {many:8.3f} {unit:3} {many / few:5.1f}x",
        flush=True,
    )


def run_parts(*parts):
    """Those that the command line names, or else all."""
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
