"""Divide a job's ranks among YARN's containers, or say why they can never fit. Memory is in MiB."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from mpj.core import units
from mpj.core.errors import UserError
from mpj.core.ranges import counted
from mpj.scheduler.allocation import Need

_USUAL_MEMORY = (1024, 512, 256)  # for each rank without --mem: the first that fits


class Size(NamedTuple):
    memory: int
    cores: int


class Container(NamedTuple):
    ranks: int
    size: Size


class Cluster(NamedTuple):
    """What YARN has told of itself."""

    queue: str
    largest: Size  # that a container may be
    counts_cores: bool  # by default YARN fills its nodes by memory alone
    nodes: list[Size] = []  # noqa: RUF012
    free: list[Size] = []  # noqa: RUF012
    queue_limit: Size | None = None


def divide(need: Need, cluster: Cluster) -> list[Container]:
    """As many containers as -nn or -ppn ask for. Otherwise the fewest that can start now, or else that ever can."""
    why = ""
    for memory in [math.ceil(need.memory / 2**20)] if need.memory else _USUAL_MEMORY:
        possible = []
        for containers in _divisions(need, memory, cluster.largest):
            if not (why := why_never(containers, cluster)):
                if _fit(containers, cluster.free, cluster.counts_cores):
                    return containers
                possible.append(containers)
        if possible:
            return possible[0]
    raise UserError(why)


def _divisions(need: Need, memory: int, largest: Size) -> Iterator[list[Container]]:
    most = max(min(largest.memory // memory, largest.cores // need.cpus), 1)
    counts = [need.nodes] if need.nodes else [math.ceil(need.ranks / each) for each in range(most, 0, -1)]
    for count in dict.fromkeys(min(count, need.ranks) for count in counts):
        each, more = divmod(need.ranks, count)
        loads = [each + (number < more) for number in range(count)]
        yield [Container(ranks, Size(ranks * memory, ranks * need.cpus)) for ranks in loads]


def why_never(containers: list[Container], cluster: Cluster) -> str:
    """Why the cluster could not hold these even if it were idle, or an empty string. The first is the largest."""
    ranks, first = containers[0]
    total = Size(*map(sum, zip(*(container.size for container in containers), strict=True)))
    limit, cores = cluster.queue_limit, cluster.counts_cores
    if not cluster.nodes:
        why = "it has no node that the job may use"
    elif first.memory > cluster.largest.memory or first.cores > cluster.largest.cores:
        why = f"a container of {counted(ranks, 'rank')} needs {_shown(first)}, and none may have over "
        why += _shown(cluster.largest)
    elif not _fit(containers, cluster.nodes, cores):
        have = _shown(Size(*map(sum, zip(*cluster.nodes, strict=True))), cores)
        why = f"it needs {_shown(total, cores)} in {counted(len(containers), 'container')}, which "
        why += f"{counted(len(cluster.nodes), 'node')} with {have} in all cannot hold"
    elif limit and (total.memory > limit.memory or (cores and total.cores > limit.cores)):
        why = f"it needs {_shown(total, cores)}, and the queue {cluster.queue} may use at most {_shown(limit, cores)}"
    else:
        return ""
    return f"the job can never run on YARN: {why}"


def _fit(containers: list[Container], nodes: list[Size], counts_cores: bool) -> bool:
    """Put the larger containers on each node in turn, and fill up with the smaller."""
    left: dict[Size, int] = {}
    for container in containers:
        left[container.size] = left.get(container.size, 0) + 1
    for memory, cores in nodes:
        for size, count in left.items():
            taken = max(min(count, memory // size.memory, cores // size.cores if counts_cores else count), 0)
            left[size] -= taken
            memory, cores = memory - taken * size.memory, cores - taken * size.cores
    return not any(left.values())


def _shown(size: Size, with_cores: bool = True) -> str:
    return units.size(size.memory << 20) + f" and {counted(size.cores, 'core')}" * with_cores
