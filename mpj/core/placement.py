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


def place(hosts: list[Host], size: int, per_host: int | None = None, by_node: bool = False) -> Placement:
    """Deal out `size` ranks: `per_host` at a time, else by slots, else in even blocks."""
    if size > MAX_RANKS:
        raise UserError(f"{size:,} ranks is past the limit of {MAX_RANKS:,}")
    if per_host:
        shares = [per_host] * len(hosts)
    elif any(host.slots for host in hosts):
        shares = [host.slots or 1 for host in hosts]
    else:
        even, extra = divmod(size, len(hosts))
        shares = [even + (index < extra) for index in range(len(hosts))]
    room = [size if host.max_slots is None else host.max_slots for host in hosts]
    if sum(room) < size:
        raise UserError(f"max_slots leaves room for {counted(sum(room), 'rank')}, not {size:,}")
    order = _one_by_one(shares) if by_node else _in_blocks(shares)
    chosen = islice(_within(order, room), size)
    return Placement.of((hosts[index].name, 0) for index in chosen)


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
