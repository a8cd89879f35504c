"""What a job may use of this node: the CPUs and memory of its grant, or only what --mem says."""

from typing import NamedTuple

from mpj.core import units
from mpj.core.ranges import named, unfold
from mpj.core.spec import JobSpec, Share
from mpj.daemon import cgroups
from mpj.daemon.plan import binding
from mpj.host import linux


class Confinement(NamedTuple):
    cpus: list[int]  # empty if any will do
    memory: int  # for all of its processes here; 0 if there is no limit
    cgroup: str  # for the keeper to join, or empty

    def __str__(self) -> str:
        """For -v."""
        cpus = f"{named('CPU', self.cpus)} by {'its cgroup' if self.cgroup else 'affinity'}"
        memory = f"{units.size(self.memory)} by {'its cgroup' if self.cgroup else 'sampling'}"
        return "the job is confined to " + ", and to ".join([cpus] * bool(self.cpus) + [memory] * bool(self.memory))


def of_shepherd(spec: JobSpec, share: Share | None, ranks: int) -> Confinement:
    memory = (share and share.memory) or (spec.memory or 0) * max(ranks, 1)
    if cgroup := cgroups.for_ranks():  # the daemon has chosen the CPUs
        return Confinement(linux.allowed_cpus(), memory, cgroup)
    return Confinement(granted_cpus(share), memory, "")


def granted_cpus(share: Share | None) -> list[int]:
    """The kernel's numbers of a share's CPUs. The scheduler counts from 0 among those that this node may use."""
    if not (share and share.cpu_ids):
        return []
    cpus = binding.cores_first()
    return sorted({cpus[index % len(cpus)] for run in unfold(share.cpu_ids) for index in run[: len(cpus)]})
