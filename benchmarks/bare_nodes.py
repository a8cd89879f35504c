"""What --install and --fetch cost, on three hosts in network namespaces. Needs root, like `make test-rig`."""

import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path

import psutil
from measure import BIN, MPJRUN, PROGRAMS, in_turn, output_of, report, seconds
from support.rig import Rig
from support.wheels import make_wheel

HOSTS = "rig1,rig2,rig3"


def second_run(on_rig1, folder):
    """Beside the same wheel on the launcher's interpreter, which has numpy installed."""
    source = (PROGRAMS / "allreduce.py").read_text() + "\ndef main(): pass\n"
    wheel = make_wheel(folder, {"app.py": source}, metadata="Requires-Dist: numpy\n")
    links = folder / "wheels"
    output_of([sys.executable, "-m", "pip", "download", "--quiet", "--dest", links, "numpy"])
    for launcher in ("daemon", "ssh"):
        job = [*on_rig1, MPJRUN, "--launcher", launcher, "-hosts", HOSTS, "-n", 6]
        ours, plain, _ = in_turn([*job, "--install", "--find-links", links, wheel], [*job, wheel], 9)
        verdict = "met" if ours - plain <= 0.2 else "MISSED"
        print(f"--install again, by {launcher}: {ours:.3f} s against {plain:.3f} s; target 0.2 s more {verdict}")


def largest_process(rig, command):
    """The peak resident memory of any one process on the hosts, in MB, while the command runs."""
    peak, running = 0, threading.Thread(target=output_of, args=[command])
    running.start()
    while running.is_alive():
        found = psutil.process_iter(["memory_info"], ad_value=None)
        pids = rig.pids()
        peak = max([peak, *(each.info["memory_info"].rss for each in found if each.pid in pids)])
        running.join(0.1)
    return peak / 1e6


def fetch(on_rig1, folder, rig):
    """The whole job is timed. Its rank only links the file into the shipped folder."""
    big, out = Path(rig.env(2)["XDG_CACHE_HOME"], "big"), folder / "out"
    with big.open("wb") as file:
        file.writelines([os.urandom(10**6)] * 1000)

    def into_an_empty_folder(command):
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        return seconds(command)

    for launcher in ("daemon", "ssh"):
        job = [*on_rig1, MPJRUN, "--launcher", launcher, "-hosts", "rig2", "-n", 1, "--fetch", out, "ln", big, "big"]
        figures = in_turn(job, [*on_rig1, "scp", "-O", f"rig2:{big}", out], 3, into_an_empty_folder)
        report(f"--fetch of 1 GB by {launcher}, beside scp", figures, 0.5)
        shutil.rmtree(out)
        print(f"  its largest process: {largest_process(rig, job):.0f} MB")


with tempfile.TemporaryDirectory() as temporary, Rig(temporary) as hosts:
    (work := Path(temporary, "work")).mkdir()
    prefix = [*hosts.on(1), "env", "-C", work, *(f"{name}={value}" for name, value in hosts.env(1).items())]
    output_of([*prefix, BIN / "mpjboot", HOSTS])
    second_run(prefix, Path(temporary))
    fetch(prefix, Path(temporary), hosts)
    output_of([*prefix, BIN / "mpjhalt", HOSTS])
