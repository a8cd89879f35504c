"""What Open MPI's flags ask to be told before a job starts: its hosts, its map, and mpjrun's process id."""

import os
import sys

from mpj.core import disk
from mpj.core.placement import Host
from mpj.core.ranges import counted, named
from mpj.flags.table import Options
from mpj.launcher.options.placement.to_placement import Layout


def show(flags: Options, layout: Layout) -> None:
    placement, lines = layout.placement, []
    if flags.display_allocation:
        lines.append(f"Allocation: {counted(layout.slots, 'slot')}")
        for host in layout.hosts or [Host(placement.hosts[0], layout.slots)]:
            lines.append(
                f"  {host.name} slots={host.slots or 1}" + f" max_slots={host.max_slots}" * bool(host.max_slots)
            )
    if flags.display_map:
        ranks: list[list[int]] = [[] for _ in placement.hosts]
        for rank, index in enumerate(placement.host_index):
            ranks[index].append(rank)
        lines.append(f"Map: {counted(len(placement), 'rank')} on {counted(len(ranks), 'host')}")
        lines += [f"  {host}: {named('rank', own)}" for host, own in zip(placement.hosts, ranks, strict=True)]
    print("".join(f"{line}\n" for line in lines), end="", flush=True)
    if flags.report_pid in ("-", "+"):
        print(os.getpid(), file=sys.stdout if flags.report_pid == "-" else sys.stderr, flush=True)
    elif flags.report_pid:
        with disk.writing(flags.report_pid), open(flags.report_pid, "w") as file:
            print(os.getpid(), file=file)
