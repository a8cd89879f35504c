"""Daemons beside Hydra over ssh, on three hosts in network namespaces. Needs root, like `make test-rig`."""

import json
import sys
import tempfile
import time

import psutil
from measure import BIN, HYDRA, MPJRUN, PROGRAMS, in_turn, output_of, report
from support.rig import Rig

HOSTS = "10.77.0.1,10.77.0.2,10.77.0.3"

with tempfile.TemporaryDirectory() as folder, Rig(folder) as rig:
    on_rig1 = [*rig.on(1), "env", *(f"{name}={value}" for name, value in rig.env(1).items())]
    daemons = json.loads(output_of([*on_rig1, BIN / "mpjboot", "--json", HOSTS]))
    # Hydra must be told to pass over the rig's Docker bridge.
    hydra = [*on_rig1, HYDRA, "-launcher", "ssh", "-iface", "eth0", "-genv", "UCX_NET_DEVICES", "eth0"]
    for launcher, work, program, target in [
        ("daemon", "numpy + Allreduce", [sys.executable, PROGRAMS / "allreduce.py"], 2),
        ("daemon", "true", ["true"], None),
        ("ssh", "numpy + Allreduce", [sys.executable, PROGRAMS / "allreduce.py"], None),
    ]:
        job = ["-hosts", HOSTS, "-ppn", 2, "-n", 6, *program]
        figures = in_turn([*on_rig1, MPJRUN, "--launcher", launcher, *job], [*hydra, *job], 11)
        report(f"3 hosts x 2 ranks by {launcher}: {work}", figures, target)

    daemon = psutil.Process(daemons[1]["pid"])
    time.sleep(2)
    before = daemon.num_ctx_switches()
    time.sleep(10)
    wakes = sum(daemon.num_ctx_switches()) - sum(before)
    print(f"an idle daemon, after those jobs: {daemon.memory_info().rss / 1e6:.0f} MB, {wakes} wake-ups in 10 s")
    output_of([*on_rig1, BIN / "mpjhalt", HOSTS])
