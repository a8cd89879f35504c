"""Placements that name each rank's host: Open MPI's rankfile, and Hydra's -rankmap."""

import re

from mpj.core import hosts as host_files
from mpj.core.errors import UserError
from mpj.core.hosts import number, quoted
from mpj.core.limits import MAX_RANKS
from mpj.core.placement import Host
from mpj.core.spec import Slot
from mpj.flags import values

_LINE = r"(?i)rank\s+([0-9]+)\s*=\s*(\S+)(?:\s+slots?\s*=\s*(\S+))?"
_BLOCK = r"\(([0-9]{1,7}),([0-9]{1,7}),([0-9]{1,7})\)|([0-9]{1,7})"


def parse_rankfile(text: str, where: str, hosts: list[Host]) -> tuple[list[Host], list[Slot]]:
    """Each rank's host and CPUs, from lines such as `rank 0=a slot=1:0-2`. `+n0` is the first of `hosts`."""
    places: dict[int, Host] = {}
    slots = {}
    for line, content in host_files.lines_of(text):
        try:
            if not (found := re.fullmatch(_LINE, content)):
                raise ValueError(f"expected a line such as `rank 0=host slot=0-1`, not {quoted(content)}")
            if (rank := number(found[1], "the rank", 0, MAX_RANKS - 1)) in places:
                raise ValueError(f"rank {rank} is given twice")
            places[rank] = host_files.relative(found[2], hosts) or host_files.single(found[2])
            if found[3]:
                slots[rank] = list(map(_cores, found[3].split(";")))
        except ValueError as error:
            raise UserError(f"{where}:{line}: {error}") from None
    if not places or max(places) >= len(places):
        raise UserError(f"{where} has no line for rank {min(set(range(len(places) + 1)) - places.keys())}")
    ranks = range(len(places))
    return [places[rank] for rank in ranks], [slots.get(rank, []) for rank in ranks if slots]


def _cores(text: str) -> tuple[int | None, list[int] | None]:
    socket, colon, cores = text.rpartition(":")
    return values.whole(socket) if colon else None, None if cores == "*" else list(values.numbers(cores))


def parse_rankmap(text: str, hosts: list[Host]) -> list[Host]:
    """A host's number for each rank, as in `0,0,1,1`. `(0,2,2)` is the same: from host 0, 2 hosts with 2 ranks each."""
    body = re.sub(r"^\(vector,(.*)\)$", r"\1", "".join(text.split()))
    if not re.fullmatch(f"(?:{_BLOCK})(?:,(?:{_BLOCK}))*", body):
        raise UserError(f"-rankmap: expected hosts' numbers such as 0,0,1,1 or (0,2,2); not {quoted(text)}")
    places: list[Host] = []
    for found in re.finditer(_BLOCK, body):
        first, count, each = (int(found[4]), 1, 1) if found[4] else map(int, found.groups()[:3])
        if first + count > len(hosts):
            raise UserError(f"-rankmap names host {first + count - 1}, and the job's are 0 to {len(hosts) - 1}")
        if not 0 < count * each <= MAX_RANKS - len(places):
            raise UserError(f"-rankmap: {found[0]} must give between 1 and {MAX_RANKS:,} ranks in all")
        places += [host for host in hosts[first : first + count] for _ in range(each)]
    return places
