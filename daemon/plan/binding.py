"""CPU affinity for --bind-to: choose the CPUs of each local rank."""

from collections.abc import Callable
from itertools import chain, zip_longest

from mpj.core.spec import JobSpec


def assign(spec: JobSpec, ranks: int, cpus: list[int], domain: Callable[[int, str], str]) -> list[list[int]]:
    """A CPU list per rank, empty if unbound. `domain(cpu, level)` labels the core or socket of a CPU."""
    if spec.bind_to == "none":
        return [[]] * ranks
    units = _grouped([[cpu] for cpu in cpus], spec.bind_to, domain)
    width = (spec.cpus_per_rank or 1) if spec.bind_to in ("hwthread", "core") else 1
    flat = [[cpu for part in unit for cpu in part] for unit in units]
    shares = [
        sorted({cpu for step in range(width) for cpu in flat[(first + step) % len(flat)]})
        for first in range(0, max(len(flat) - width, 0) + 1, width)
    ]
    if spec.spread_sockets:
        shares = list(filter(None, chain.from_iterable(zip_longest(*_grouped(shares, "socket", domain)))))
    return [shares[rank % len(shares)] for rank in range(ranks)]


def _grouped(sets: list[list[int]], level: str, domain: Callable[[int, str], str]) -> list[list[list[int]]]:
    groups: dict[str, list[list[int]]] = {}
    for cpus in sets:
        groups.setdefault(domain(cpus[0], level), []).append(cpus)
    return list(groups.values())
