"""Hold a queued job to its CPUs and memory with cgroup v2, where the daemon has a cgroup to itself.

    ROOT/daemon                 the daemon, since a cgroup whose children have limits may hold no process
    ROOT/job-PID                named after the shepherd; it has the job's CPUs
    ROOT/job-PID/shepherd       apart, so that it survives to give the verdict
    ROOT/job-PID/ranks          has the job's memory. The keeper joins it

The limits are files of the daemon's, so a job that runs as another user cannot raise them.
"""

import asyncio
import contextlib
import logging
import os
from pathlib import Path

from mpj.core.errors import reason
from mpj.core.ranges import fold
from mpj.host import linux

log = logging.getLogger("mpjdaemon")
_MOUNT = Path("/sys/fs/cgroup")
_SHEPHERDS_MEMORY = 512 << 20  # beside the ranks'
_PATIENCE = 10  # seconds for a keeper to clean up after its shepherd has been killed


class JobCgroups:
    """The daemon's side."""

    def __init__(self) -> None:
        """Take over this process's cgroup, if it may. Call it before any child is started."""
        self._root: Path | None = None
        self._controllers: set[str] = set()
        try:
            why_not = self._take_over(_own())
        except OSError as error:
            why_not = "this machine does not use cgroup v2" if isinstance(error, FileNotFoundError) else reason(error)
        how = "cgroup v2" if self._root else f"CPU affinity and sampled memory, with no cgroup: {why_not}"
        log.info("queued jobs are confined by %s", how)

    @property
    def confinement(self) -> str:
        return "cgroup" if self._root else "affinity"

    def _take_over(self, root: Path) -> str:
        """Returns why not, or an empty string."""
        self._controllers = {"memory", "cpuset"}.intersection((root / "cgroup.controllers").read_text().split())
        is_alone = (root / "cgroup.procs").read_text().split() == [str(os.getpid())]
        if not (is_alone and "memory" in self._controllers and os.access(root, os.W_OK)):
            return "none with the memory controller is delegated to this daemon alone; see systemd's Delegate="
        cpus = linux.allowed_cpus()
        (root / "daemon").mkdir(exist_ok=True)
        (root / "daemon/cgroup.procs").write_text("0")
        (root / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in self._controllers))
        linux.bind(cpus)  # which a new cpuset has reset
        self._root = root
        return ""

    def enter(self, cpus: list[int], memory: int, uid: int | None) -> None:
        """In a new shepherd that has yet to become the user `uid`. After a failure, affinity and sampling remain."""
        if not (self._root and cpus):
            return
        job = self._root / f"job-{os.getpid()}"
        try:
            for folder in (job, job / "shepherd", job / "ranks"):
                folder.mkdir()
                folder.chmod(0o755)
            (job / "cgroup.subtree_control").write_text("+memory")
            if "cpuset" in self._controllers:
                (job / "cpuset.cpus").write_text(fold(cpus))
            if memory:
                (job / "memory.max").write_text(str(memory + _SHEPHERDS_MEMORY))
                (job / "ranks/memory.max").write_text(str(memory))
                if (swap := job / "memory.swap.max").exists():  # or the job would crawl on past its limit
                    swap.write_text("0")
            for folder in (job, job / "ranks"):  # a move needs both
                os.chown(folder / "cgroup.procs", -1 if uid is None else uid, -1)
            (job / "shepherd/cgroup.procs").write_text("0")
            linux.bind(cpus)
        except OSError as error:
            log.warning("a job gets no cgroup: %s: %s", error.filename or job, reason(error))

    def remove(self, pid: int, tries: int = 0) -> None:
        """Remove the cgroup of a shepherd that has ended, once it is empty. What stays in it is killed."""
        if not (self._root and (job := self._root / f"job-{pid}").exists()):
            return
        with contextlib.suppress(OSError):
            if tries == _PATIENCE:
                (job / "cgroup.kill").write_text("1")
        for folder, _, _ in os.walk(job, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        if job.exists() and tries < 2 * _PATIENCE:
            asyncio.get_running_loop().call_later(1, self.remove, pid, tries + 1)


def for_ranks() -> str:
    """In a shepherd: the cgroup that its daemon has made for the ranks, or an empty string."""
    with contextlib.suppress(OSError):
        if (own := _own()).parts[-2:] == (f"job-{os.getpid()}", "shepherd"):
            return str(own.with_name("ranks"))
    return ""


def has_run_out(cgroup: str) -> bool:
    """Whether the kernel has killed a process because this cgroup was at its memory limit."""
    events = dict(line.split() for line in Path(cgroup, "memory.events").read_text().splitlines())
    return events["oom"] != "0" and events["oom_kill"] != "0"


def _own() -> Path:
    lines = os.fsdecode(Path("/proc/self/cgroup").read_bytes()).splitlines()
    return _MOUNT / "".join(line[4:] for line in lines if line.startswith("0::/"))
