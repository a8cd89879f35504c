"""Turn the size and host flags into a placement of ranks on hosts. No host name is resolved here."""

import os
from collections import Counter
from types import SimpleNamespace
from typing import NamedTuple

from mpj.core import conf
from mpj.core import hosts as host_files
from mpj.core.errors import UserError
from mpj.core.limits import MAX_RANKS
from mpj.core.placement import Host, Placement, place
from mpj.core.ranges import counted
from mpj.host import linux
from mpj.launcher.options.command_line import CommandLine
from mpj.launcher.options.flags import TOPICS
from mpj.launcher.options.values import Mapping
from mpj.launcher.staging.sources import read_text
from mpj.launcher.transport.allocations import Allocation


class Layout(NamedTuple):
    placement: Placement
    sizes: list[int]  # of the sections
    slots: int
    cpus_per_rank: int | None
    hosts: list[Host]  # those that the user named
    conf_lines: list[int] | None = None
    allocation: Allocation | None = None


def build(line: CommandLine, within: Allocation | None = None) -> Layout:
    """Place the ranks. Inside an allocation, its hosts are the default, and its CPUs the limit."""
    layout = _build(line, within)
    if not within or line.flags.queue or line.flags.detach:
        return layout
    granted = {share.host.lower(): share.cpus for share in within.shares}
    for index, count in Counter(layout.placement.host_index).items():
        host, wanted = layout.placement.hosts[index], count * (layout.cpus_per_rank or 1)
        if host.lower() not in granted:
            if line.flags.launcher in (None, "auto", "slurm") and host not in ("localhost", "127.0.0.1"):
                raise UserError(
                    f"{host} is not in this {within.manager} allocation; say how to reach it with --launcher"
                )
            return layout
        if wanted > granted[host.lower()] and not _may_oversubscribe(line.flags):
            have = f"{within.manager} has granted {granted[host.lower()]}"
            raise UserError(f"the job needs {counted(wanted, 'CPU')} on {host}, and {have}; see --oversubscribe")
    return layout._replace(allocation=within)


def _may_oversubscribe(flags: SimpleNamespace) -> bool:
    threads = flags.mode == "thread" or flags.device in ("multicore", "hybdev")
    return bool(threads or flags.oversubscribe or (flags.mapping and flags.mapping.oversubscribe))


def _fitted(within: Allocation, size: int | None, cpus: int | None) -> list[Host]:
    """An allocation's hosts. Slots are the manager's task counts if the job fits those, and else come from CPUs."""
    planned = sum(share.ranks for share in within.shares)
    if (size or 0) <= planned and all(share.ranks * (cpus or 1) <= share.cpus for share in within.shares):
        return [Host(share.host, share.ranks) for share in within.shares if share.ranks]
    roomy = [share for share in within.shares if share.cpus >= (cpus or 1)] or within.shares
    return [Host(share.host, share.cpus // (cpus or 1) or 1) for share in roomy]


def _build(line: CommandLine, within: Allocation | None) -> Layout:
    flags = line.flags
    mapping = flags.mapping or Mapping()
    per_host = _agreed("-ppn", flags.per_host, mapping.per_host)
    cpus = _agreed("-nt", flags.cpus_per_rank, mapping.cpus_per_rank)
    # Many sections may name the same long list of hosts, so each list is read and gone through only once.
    sources = [(part.flags.host_file, *part.flags.hosts) for part in line.parts]
    sources = [sources[0] if source == (None,) else source for source in sources]
    named = {source: _named_hosts(*source) for source in dict.fromkeys(sources)}
    sizes = [part.flags.size for part in line.parts]
    if flags.queue or flags.detach:
        return _for_queue(flags, any(named.values()), sizes, per_host, cpus)
    if stray := [flag.spellings for flag in TOPICS["Queue"] if getattr(flags, flag.name) not in (None, False)]:
        raise UserError(f"{stray[0]} needs --queue or --detach")
    if flags.conf is not None:
        if any(named.values()) or per_host or flags.nodes or mapping.by == "node":
            raise UserError("--conf places every rank, so it cannot go with hosts, -nn, -ppn or --map-by node")
        return _from_conf(flags.conf, sizes, cpus)

    def slots(hosts: list[Host]) -> int:
        if per_host:
            return per_host * (len(hosts) or 1)
        return sum(host.slots or 1 for host in hosts) or max(linux.usable_cores() // (cpus or 1), 1)

    if within and not named[sources[0]]:
        named[sources[0]] = _fitted(within, sum(size or 1 for size in sizes), cpus)
    named = {source: _first(flags.nodes, hosts) for source, hosts in named.items()}
    sizes = [size or (slots(named[sources[0]]) if len(sizes) == 1 else 1) for size in sizes]
    if sum(sizes) > MAX_RANKS:
        raise UserError(f"{sum(sizes):,} ranks is past the limit of {MAX_RANKS:,}")
    shared = all(hosts == named[sources[0]] for hosts in named.values())
    here = [Host(os.uname().nodename)]
    wanted = [(sources[0], sum(sizes))] if shared else list(zip(sources, sizes, strict=True))
    pieces = {
        key: place(named[key[0]] or here, key[1], per_host, mapping.by == "node") for key in dict.fromkeys(wanted)
    }
    placement = Placement.of((pieces[key].host(rank), 0) for key in wanted for rank in range(key[1]))
    everyone = list({host.name.lower(): host for hosts in named.values() for host in hosts}.values())
    return Layout(placement, sizes, slots(everyone), cpus, everyone)


def _for_queue(
    flags: SimpleNamespace, has_hosts: bool, sizes: list[int | None], per_host: int | None, cpus: int | None
) -> Layout:
    """A placeholder layout for a queued job, which has only sizes until the scheduler grants it nodes."""
    clashes = {
        "hosts or --conf; see --prefer": has_hosts or flags.conf,
        "--launcher": flags.launcher,
        "--dry-run": flags.dry_run,
        "--map-by node; see -nn": flags.mapping and flags.mapping.by == "node",
        "--bind-to, since jobs share nodes": flags.bind_to not in (None, "none"),
    }
    if clash := next((what for what, given in clashes.items() if given), None):
        raise UserError(f"the scheduler places a queued job, which cannot have {clash}")
    if flags.detach and flags.debug_rank is not None:
        raise UserError("a detached job has no terminal for --debug-rank; use --queue")
    counts = [size or ((flags.nodes or 1) * (per_host or 1) if len(sizes) == 1 else 1) for size in sizes]
    if flags.nodes and per_host and sum(counts) > flags.nodes * per_host:
        raise UserError(f"-nn {flags.nodes} and -ppn {per_host} leave no room for {sum(counts):,} ranks")
    return Layout(place([Host("queue")], sum(counts)), counts, sum(counts), cpus, [])


def _agreed(flag: str, value: int | None, from_mapping: int | None) -> int | None:
    if value and from_mapping and value != from_mapping:
        raise UserError(f"{flag} says {value}, but --map-by says {from_mapping}")
    return value or from_mapping


def _named_hosts(file: str | None, *lists: str) -> list[Host]:
    if file is not None and lists:
        raise UserError("give the hosts in a file or in a list, not both")
    if file is not None:
        return host_files.parse_file(read_text(file), file)
    return host_files.parse_list(",".join(lists), "-hosts") if lists else []


def _first(count: int | None, hosts: list[Host]) -> list[Host]:
    if count and count > (len(hosts) or 1):
        have = counted(len(hosts), "host") if hosts else "only this machine; name hosts with -hosts or -f"
        raise UserError(f"-nn asks for {count} nodes, but the job has {have}")
    return hosts[:count]


def _from_conf(where: str, sizes: list[int | None], cpus: int | None) -> Layout:
    placement, lines = conf.parse(read_text(where), where)
    counts = [size or 1 for size in sizes]
    if sizes.count(None) == 1:
        counts[sizes.index(None)] += max(len(placement) - sum(counts), 0)
    if sum(counts) != len(placement):
        raise UserError(f"{where} has {counted(len(placement), 'rank')}, but -n asks for {sum(counts):,}")
    return Layout(placement, counts, len(placement), cpus, [Host(name) for name in placement.hosts], lines)
