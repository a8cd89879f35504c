"""`mpjctl top`: a job's ranks as a table, printed once or updated live. The job is sampled only while this runs."""

import sys
import time
from collections.abc import Callable

from rich.console import Group
from rich.live import Live
from rich.text import Text

from mpj.cli import tables
from mpj.cli.job_handles import JobEnded
from mpj.core import units
from mpj.core.errors import printable
from mpj.core.ranges import counted
from mpj.core.views import JobView

_HEADS = "RANK HOST PID STATE CPU% CPU MEMORY COMMENT"
_FIRST_INTERVAL = 0.3


def watch(sample: Callable[[], JobView], interval: float, once: bool) -> None:
    before = sample()
    time.sleep(min(interval, _FIRST_INTERVAL))
    now = sample()
    if once or not sys.stdout.isatty():
        print(_title(now))
        tables.show(_HEADS, _rows(before, now))
        return
    screen = tables.console()
    with Live(console=screen, auto_refresh=False) as live:
        while True:
            rows, height = _rows(before, now), max(screen.height - 4, 1)
            more = [Text(f"and {counted(len(rows) - height, 'more rank')}; --once lists all")] * (len(rows) > height)
            live.update(Group(Text(_title(now)), tables.table(_HEADS, rows[:height]), *more), refresh=True)
            time.sleep(interval)
            try:
                before, now = now, sample()
            except JobEnded:
                return


def _title(job: JobView) -> str:
    return printable(f"job {job.id}, {job.state} for {units.duration(job.seconds)}: {job.command}")


def _rows(before: JobView, now: JobView) -> list[list[object]]:
    used = {rank.rank: rank.cpu_seconds for rank in before.ranks}
    rows: list[list[object]] = []
    for rank in now.ranks:
        share = max(rank.cpu_seconds - used.get(rank.rank, 0), 0) / max(now.seconds - before.seconds, 0.001)
        usage = [f"{share:.0%}", units.duration(rank.cpu_seconds), units.size(rank.memory)]
        rows.append([rank.rank, rank.host, rank.pid, rank.state, *usage, rank.comment])
    return rows
