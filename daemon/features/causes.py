"""Find out why a rank has died, where its status does not say: an abort, a missing flag, a full disk, or memory."""

import contextlib
import os
import signal

from msgspec.structs import replace

from mpj.core import messages as m
from mpj.core import units
from mpj.core.errors import BROKEN
from mpj.daemon.pmi import pmi_server
from mpj.daemon.shepherd.feature import Feature
from mpj.daemon.shepherd.rank_connection import RankConnection
from mpj.daemon.shepherd.shepherd import Shepherd
from mpj.host import linux


class Causes(Feature):
    def __init__(self, node: Shepherd) -> None:
        self._node = node
        self._oom_kills = linux.oom_kills()
        self._named_full: set[str] = set()

    def on_exit(self, conn: RankConnection, end: m.Exited) -> m.Exited:
        abort_code = conn.abort_code() if end.mpi == "initialized" else None
        if abort_code is not None:
            self._node.send(conn.explained(pmi_server.aborted(end.rank, abort_code)))
        if not end.code:
            return end
        if conn.tripped():
            advice = "it uses Open MPI, which could not be told from outside; add --mpi openmpi"
            self._node.send(m.Failing(end.rank, "unstartable", BROKEN, advice))
        # What the dead ranks had mapped may have been freed by now.
        freed = end.peak_memory * len(self._node.ranks) if end.code == -signal.SIGBUS else 0
        self._name_full_disks(freed)
        return replace(end, out_of_memory=end.code == -signal.SIGKILL and linux.oom_kills() > self._oom_kills)

    def _name_full_disks(self, freed: int) -> None:
        """Tell of each folder for shared memory or scratch files that has no more than `freed` bytes of room."""
        for folder in sorted({"/dev/shm", os.path.dirname(self._node.plan.scratch)} - self._named_full):
            with contextlib.suppress(OSError):
                found = os.statvfs(folder)
                free = found.f_bavail * found.f_frsize
                total = found.f_blocks * found.f_frsize
                if total and free <= freed:
                    self._named_full.add(folder)
                    state = f"has only {units.size(free)} free of {units.size(total)}" if free else "is full"
                    effect = "a rank that needs more there fails, as a rule by SIGBUS"
                    self._node.send(m.Notice(f"{folder} on {os.uname().nodename} {state}; {effect}"))
