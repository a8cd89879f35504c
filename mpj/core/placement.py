"""Map ranks to hosts and ports, by slots, in blocks or round-robin."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat

from msgspec import Struct

from mpj.core.errors import UserError
from mpj.core.limits import MAX_RANKS
from mpj.core.ranges import counted


class Host(Struct, frozen=True):
    name: str
    slots: int | None = None
    max_slots: int | None = None
    user: str | None = None
    port: int | None = None  # for ssh
    binding: str | None = None  # as for --bind-to


class Placement(Struct, frozen=True):
    """Each rank's host and port. They are stored as columns, so that a million ranks fit in one frame."""

    hosts: list[str]
    host_index: list[int]
    ports: list[int]

    @classmethod
    def of(cls, places: Iterable[tuple[str, int]]) -> "Placement":
        """From each rank's host and port. A host keeps its first spelling."""
        placement = cls([], [], [])
        known: dict[str, int] = {}
        for host, port in places:
            index = known.setdefault(host.lower(), len(known))
            if index == len(placement.hosts):
                placement.hosts.append(host)
            placement.host_index.append(index)
            placement.ports.append(port)
        return placement

    def add(self, host: str, port: int) -> None:
        if host not in self.hosts:
            self.hosts.append(host)
        self.host_index.append(self.hosts.index(host))
        self.ports.append(port)

    def __len__(self) -> int:
        return len(self.ports)

    def host(self, rank: int) -> str:
        return self.hosts[self.host_index[rank]]

    def as_conf(self) -> str:
        return "".join(f"{self.host(rank)}@{port}@{rank}\n" for rank, port in enumerate(self.ports))


def place(
    hosts: list[Host], size: int, per_host: int | None = None, by_node: bool = False, share_extra: bool = False
) -> Placement:
    """Deal out `size` ranks: `per_host` at a time, else by slots, else in even blocks.

    Ranks beyond the slots go round the hosts again. With `share_extra` they widen each host's block evenly instead.
    """
    if size > MAX_RANKS:
        raise UserError(f"{size:,} ranks is past the limit of {MAX_RANKS:,}")
    has_counts = per_host or any(host.slots for host in hosts)
    shares = [per_host or host.slots or (1 if has_counts else 0) for host in hosts]
    if share_extra or not has_counts:
        even, extra = divmod(max(size - sum(shares), 0), len(hosts))
        shares = [share + even + (index < extra) for index, share in enumerate(shares)]
    room = [size if host.max_slots is None else host.max_slots for host in hosts]
    if sum(room) < size:
        raise UserError(f"max_slots leaves room for {counted(sum(room), 'rank')}, not {size:,}")
    order = _one_by_one(shares) if by_node else _in_blocks(shares)
    chosen = islice(_within(order, room), size)
    return Placement.of((hosts[index].name, 0) for index in chosen)


def renumbered(placement: Placement, by_node: bool) -> Placement:
    """The same count on each host, with the ranks numbered one host at a time, or `by_node` in turns."""
    shares = [0] * len(placement.hosts)
    for index in placement.host_index:
        shares[index] += 1
    return Placement(placement.hosts, list(_one_by_one(shares) if by_node else _in_blocks(shares)), placement.ports)


def _in_blocks(shares: list[int]) -> Iterator[int]:
    return chain.from_iterable(repeat(index, share) for index, share in enumerate(shares))


def _one_by_one(shares: list[int]) -> Iterator[int]:
    turn = 0
    left = list(range(len(shares)))
    while left := [index for index in left if shares[index] > turn]:
        yield from left
        turn += 1


def _within(order: Iterator[int], room: list[int]) -> Iterator[int]:
    """Repeat `order`, dropping each host as it fills up. Hosts that it left out take what remains."""
    turns: Iterable[int] = order
    while True:
        again = []
        for index in turns:
            if room[index]:
                room[index] -= 1
                again.append(index)
                yield index
        turns = again or range(len(room))
