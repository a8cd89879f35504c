"""From the size and host flags to a placement. No name is looked up."""

import os
from types import SimpleNamespace
from typing import NamedTuple

from mpj.cli.command_line import CommandLine
from mpj.cli.values import Mapping
from mpj.core import hosts as host_files
from mpj.core.errors import Refusal
from mpj.core.limits import MAX_RANKS
from mpj.core.placement import Host, Placement, place
from mpj.core.ranges import counted
from mpj.launcher.sources import read_text
from mpj.rank import linux


class Layout(NamedTuple):
    placement: Placement
    sizes: list[int]  # of the sections
    slots: int
    cpus_per_rank: int | None
    hosts: list[Host]  # those that the user named
    conf_lines: list[int] | None = None


def build(line: CommandLine) -> Layout:
    flags = line.flags
    mapping = flags.mapping or Mapping()
    per_host = _agreed("-ppn", flags.per_host, mapping.per_host)
    cpus = _agreed("-nt", flags.cpus_per_rank, mapping.cpus_per_rank)
    named = [_named_hosts(part.flags) for part in line.parts]
    sizes = [part.flags.size for part in line.parts]
    if flags.conf is not None:
        if any(named) or per_host or flags.nodes or mapping.by == "node":
            raise Refusal("--conf places every rank, so it cannot go with hosts, -nn, -ppn or --map-by node")
        return _from_conf(flags.conf, sizes, cpus)

    def slots(hosts: list[Host]) -> int:
        if per_host:
            return per_host * (len(hosts) or 1)
        return sum(host.slots or 1 for host in hosts) or max(linux.usable_cores() // (cpus or 1), 1)

    named = [_first(flags.nodes, hosts or named[0]) for hosts in named]
    sizes = [size or (slots(hosts) if len(sizes) == 1 else 1) for size, hosts in zip(sizes, named, strict=True)]
    if sum(sizes) > MAX_RANKS:
        raise Refusal(f"{sum(sizes):,} ranks is past the limit of {MAX_RANKS:,}")
    shared = all(hosts == named[0] for hosts in named)
    here = [Host(os.uname().nodename)]
    pieces = [
        place(hosts or here, size, per_host, mapping.by == "node")
        for hosts, size in ([(named[0], sum(sizes))] if shared else zip(named, sizes, strict=True))
    ]
    placement = Placement.of((piece.host(rank), 0) for piece in pieces for rank in range(len(piece)))
    everyone = list({host.name.lower(): host for hosts in named for host in hosts}.values())
    return Layout(placement, sizes, slots(everyone), cpus, everyone)


def _agreed(flag: str, value: int | None, from_mapping: int | None) -> int | None:
    if value and from_mapping and value != from_mapping:
        raise Refusal(f"{flag} says {value}, but --map-by says {from_mapping}")
    return value or from_mapping


def _named_hosts(flags: SimpleNamespace) -> list[Host]:
    if flags.host_file is not None and flags.hosts:
        raise Refusal("give the hosts in a file or in a list, not both")
    if flags.host_file is not None:
        return host_files.parse_file(read_text(flags.host_file), flags.host_file)
    return host_files.parse_list(",".join(flags.hosts), "-hosts") if flags.hosts else []


def _first(count: int | None, hosts: list[Host]) -> list[Host]:
    if count and count > (len(hosts) or 1):
        have = counted(len(hosts), "host") if hosts else "only this machine; name hosts with -hosts or -f"
        raise Refusal(f"-nn asks for {count} nodes, but the job has {have}")
    return hosts[:count]


def _from_conf(where: str, sizes: list[int | None], cpus: int | None) -> Layout:
    from mpj.core import conf

    placement, lines = conf.parse(read_text(where), where)
    counts = [size or 1 for size in sizes]
    if sizes.count(None) == 1:
        counts[sizes.index(None)] += max(len(placement) - sum(counts), 0)
    if sum(counts) != len(placement):
        raise Refusal(f"{where} has {counted(len(placement), 'rank')}, but -n asks for {sum(counts):,}")
    return Layout(placement, counts, len(placement), cpus, [Host(name) for name in placement.hosts], lines)
