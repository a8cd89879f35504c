"""Work out a section's hosts and their slots, from host files, host lists and the defaults."""

import os
import re

from msgspec.structs import replace

from mpj.core import hosts as host_files
from mpj.core.errors import UserError
from mpj.core.placement import Host
from mpj.core.ranges import counted
from mpj.core.spec import RANK_CPUS
from mpj.daemon.plan import binding
from mpj.flags.values import Mapping
from mpj.host import linux
from mpj.launcher.options.command_line import CommandLine
from mpj.launcher.staging.sources import read_text


def named(line: CommandLine, allocated: list[Host], file: str | None, lists: tuple[str, ...]) -> list[Host]:
    """With both a file and a list, the list picks from the file. Empty if nothing names a host."""
    text = ",".join(lists)
    if file is not None:
        hosts = _of_file(line, file)
        return _picked(line, text, hosts, file) if lists else hosts
    if not lists:
        return [] if allocated else _default(line)
    if re.search(r"(^|,)\s*[!^+]", text) or (allocated and ":*" in text):
        first = line.parts[0].flags.host_file
        return _picked(line, text, _of_file(line, first) if first else allocated or _default(line), "the job's hosts")
    entries = host_files.entries_of_list(text.replace(":*", f":{cores(line)}"), "-hosts")
    return _with_slots(line, entries, 1 if line.peer == "openmpi" else None)


def narrowed(line: CommandLine, hosts: list[Host]) -> list[Host]:
    """Apply --nolocal, -order-nodes and -nn."""
    flags = line.flags
    if flags.no_local or "nolocal" in (flags.mapping or Mapping()).qualifiers:
        hosts = [host for host in hosts if not is_local(host.name)]
        if not hosts:
            raise UserError("ranks are to stay off this machine, and the job has no other host")
    if flags.host_order:
        hosts = sorted(hosts, key=lambda host: host.slots or 1, reverse=flags.host_order == "descending")
    if not flags.nodes:
        return hosts
    names = list(dict.fromkeys(host.name.lower() for host in hosts))
    if flags.nodes > (len(names) or 1):
        have = counted(len(names), "host") if hosts else "only this machine; name hosts with -hosts or -f"
        raise UserError(
            f"{'--nnodes' if line.torchrun else '-nn'} asks for {flags.nodes} nodes, but the job has {have}"
        )
    kept = set(names[: flags.nodes])
    return [host for host in hosts if host.name.lower() in kept]


def is_local(name: str) -> bool:
    from mpj.daemon.matching import is_own_name  # it imports asyncio, which must not come ahead of the keeper's start

    return name.lower() in ("localhost", "127.0.0.1", "::1") or is_own_name(name)


def cores(line: CommandLine) -> int:
    """This machine's slots. Open MPI counts a core's hardware threads as one, unless it is told not to."""
    if (granted := os.environ.get(RANK_CPUS, "")).isdecimal():  # inside a rank of a queued job
        return int(granted) or 1
    if line.peer != "openmpi" or line.flags.hwthreads or "hwtcpus" in (line.flags.mapping or Mapping()).qualifiers:
        return linux.usable_cores()
    return min(binding.count("core"), linux.usable_cores())


def _default(line: CommandLine) -> list[Host]:
    """Open MPI installs a default host file that has only comments."""
    file = line.flags.default_host_file
    return _of_file(line, file) if file and any(host_files.lines_of(read_text(file))) else []


def _of_file(line: CommandLine, file: str) -> list[Host]:
    entries = host_files.entries_of_file(read_text(file), file)
    return _with_slots(line, entries, cores(line) if line.peer == "openmpi" else None)


def _with_slots(line: CommandLine, entries: list[Host], bare: int | None) -> list[Host]:
    """Join a host's entries, as the launcher that was meant would. A host with no count at all gets `bare` slots."""
    if line.flags.mapping and line.flags.mapping.by == "seq":
        return [replace(host, slots=1) for host in entries]
    if line.peer == "hydra":
        entries = [replace(host, slots=host.slots or 1) for host in entries]
        return host_files.merged(entries, only_neighbours=True)
    hosts = host_files.merged(entries)
    return [replace(host, slots=host.slots or bare) for host in hosts] if bare else hosts


def _picked(line: CommandLine, text: str, pool: list[Host], where: str) -> list[Host]:
    """Those of `pool` that a list names, with its counts.

    `+n0` is the first, `a:*` has all its slots, and `!a,b` is all but those. To mpirun a bare name is one slot.
    """
    if not pool:
        raise UserError(f"-hosts {text} picks from a host file or an allocation, and there is none")
    pool = host_files.merged(pool)
    by_name = {host.name.lower(): host for host in pool}
    leaves_out = text.lstrip().startswith(("!", "^"))
    bare = 1 if line.peer == "openmpi" and not re.search(r"\+|:\*", text) else None
    text = re.sub("[!^]", "", text) if leaves_out else text.replace(":*", "")
    try:
        text = re.sub(r"\+[^,:]*", lambda found: _bracketed(host_files.relative(found[0], pool)), text)
    except ValueError as error:
        raise UserError(f"-hosts: {error}") from None
    picks = host_files.merged(host_files.entries_of_list(text, "-hosts"))
    hosts = []
    for pick in picks:
        if not (host := by_name.pop(pick.name.lower(), None)):
            raise UserError(f"-hosts names {pick.name}, which has no slot in {where}")
        hosts.append(replace(host, slots=pick.slots or bare or host.slots, user=pick.user or host.user))
    if leaves_out and not by_name:
        raise UserError(f"-hosts leaves out all of {where}")
    return list(by_name.values()) if leaves_out else hosts


def _bracketed(host: Host | None) -> str:
    assert host
    return f"[{host.name}]" if ":" in host.name else host.name
