"""The jobs that have yet to end, by array: which of them the policy may start, and why the rest wait. It does no I/O.

A job that is no task counts as an array of one.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable

from mpj.core.ranges import counted
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.server.state.dependencies import Dependencies


class Backlog:
    def __init__(self) -> None:
        self.dependencies = Dependencies()
        self._arrays: dict[int, dict[int, QueuedJob]] = {}  # each in order of number
        self._last_offered: dict[int, QueuedJob] = {}  # by array
        self._throttled: set[int] = set()  # arrays that run as many tasks as they may

    def add(self, job: QueuedJob) -> None:
        self._arrays.setdefault(job.group, {})[job.number] = job

    def tasks(self, group: int) -> list[QueuedJob]:
        return list(self._arrays.get(group, {}).values())

    def has(self, group: int) -> bool:
        return group in self._arrays

    def remove(self, job: QueuedJob) -> list[int]:
        """The job has ended. Returns the arrays that can now never run."""
        (tasks := self._arrays.get(job.group, {})).pop(job.number, None)
        if not tasks:
            self._arrays.pop(job.group, None)
            self.dependencies.remove(job.group)
        doomed = []
        for name in job.ids:
            if job.state != "done":
                doomed += self.dependencies.failed(name)
            if name != str(job.group) or not tasks:
                self.dependencies.ended(name)
        return doomed

    def candidates(self, holders: Iterable[QueuedJob], cpus: int, absent: Collection[int]) -> list[QueuedJob]:
        """The waiting jobs for one pass. Of an array, just enough to overfill `cpus`: its size costs nothing."""
        running, found = Counter(job.array for job in holders), []
        self._last_offered, self._throttled = {}, set()
        for group, tasks in self._arrays.items():
            if self.dependencies.awaited(group):
                continue
            first = next(iter(tasks.values()))
            if first.array is None:
                if first.state == "waiting" and group not in absent:
                    found.append(first)
                continue
            most = cpus // first.cpus + 1
            if first.need.at_once and (room := max(first.need.at_once - running[group], 0)) <= most:
                most = room
                self._throttled.add(group)
            if head := list(itertools.islice((job for job in tasks.values() if job.state == "waiting"), most)):
                self._last_offered[group] = head[-1]
                found += head
        return found

    def held_back(self, job: QueuedJob) -> str | QueuedJob:
        """Why the last pass was not given this waiting job; or else the job, maybe itself, whose reason it shares."""
        if awaited := list(itertools.islice(self.dependencies.awaited(job.group), 6)):
            if len(awaited) == 1:
                return f"its dependency, job {awaited[0]}, has not ended"
            return f"its dependencies have not ended: jobs {', '.join(awaited[:5])}" + " and more" * (len(awaited) > 5)
        last = self._last_offered.get(job.group)
        if last and job.number <= last.number:
            return job
        if job.group in self._throttled and not (last and last.state == "waiting"):
            return f"its array runs at most {counted(job.need.at_once, 'task')} at once"
        return last or job
