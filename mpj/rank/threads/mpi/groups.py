"""Ordered sets of the job's ranks: MPI.Group, and the membership behind a communicator."""

from __future__ import annotations

import operator
import weakref

from .. import ranks
from .base import Handle, error, real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Sequence

_contexts: weakref.WeakValueDictionary[str, Context] = weakref.WeakValueDictionary()


class Context:
    """What a communicator's ranks on this node share. `members` has the world rank for each `comm_rank`."""

    def __init__(self, id: str, members: Sequence[int]) -> None:
        self.id = id  # the same on every node, and unique to the communicator
        self.members = members
        self.size = len(members)
        self.comm_rank_of = {number: comm_rank for comm_rank, number in enumerate(members)}
        self.on_node: dict[int, list[int]] = {}
        for comm_rank, number in enumerate(members):
            self.on_node.setdefault(ranks.node_of[number], []).append(comm_rank)


class CommState:
    """One rank's state in one communicator, which is what a Comm handle refers to."""

    def __init__(self, id: str, members: Sequence[int], name: str = "") -> None:
        self.context = _contexts.get(id) or _contexts.setdefault(id, Context(id, members))
        self.rank = ranks.current()
        self.comm_rank = self.context.comm_rank_of[self.rank.number]
        self.name = name
        self.collectives = 0  # how many it has entered
        self.subgroups: dict[object, int] = {}  # how often Create_group has made each
        self.grid: tuple[list[int], list[int]] | None = None  # dimensions and periods
        self.errhandler: Any = None
        self.freed = False


def group_of(members: Iterable[int]) -> Group:
    return Group._of([*members] or EMPTY._target)  # type: ignore[no-any-return]


def compare(ours: Sequence[int], theirs: Sequence[int]) -> Any:
    if list(ours) == list(theirs):
        return real.IDENT
    return real.SIMILAR if set(ours) == set(theirs) else real.UNEQUAL


class Group(Handle):
    def _members(self) -> list[int]:
        if self._target is None:
            raise error("GROUP")
        return self._target  # type: ignore[no-any-return]

    def _at(self, comm_ranks: Iterable[int]) -> list[int]:
        members, wanted = self._members(), [operator.index(comm_rank) for comm_rank in comm_ranks]
        if len(set(wanted)) < len(wanted) or not all(0 <= comm_rank < len(members) for comm_rank in wanted):
            raise error("RANK")
        return [members[comm_rank] for comm_rank in wanted]

    def Get_size(self) -> int:
        return len(self._members())

    def Get_rank(self) -> Any:
        members, number = self._members(), ranks.current().number
        return members.index(number) if number in members else real.UNDEFINED

    size, rank = property(Get_size), property(Get_rank)

    def Translate_ranks(self, ranks: Iterable[int] | None = None, group: Group | None = None) -> list[int]:
        comm_rank_of = {number: index for index, number in enumerate(group._members())} if group is not None else None
        found = []
        for comm_rank in range(self.size) if ranks is None else ranks:
            number = comm_rank if comm_rank == real.PROC_NULL else self._at([comm_rank])[0]
            found.append(number if comm_rank_of is None or number < 0 else comm_rank_of.get(number, real.UNDEFINED))
        return found

    def Compare(self, group: Group) -> Any:
        return compare(self._members(), group._members())

    def Dup(self) -> Any:
        return self._of(self._members().copy())

    @staticmethod
    def Union(group1: Group, group2: Group) -> Group:
        return group_of(dict.fromkeys(group1._members() + group2._members()))

    @staticmethod
    def Intersection(group1: Group, group2: Group) -> Group:
        return group_of(filter(set(group2._members()).__contains__, group1._members()))

    Intersect = Intersection

    @staticmethod
    def Difference(group1: Group, group2: Group) -> Group:
        unwanted = set(group2._members())
        return group_of(number for number in group1._members() if number not in unwanted)

    def Incl(self, ranks: Iterable[int]) -> Group:
        return group_of(self._at(ranks))

    def Excl(self, ranks: Iterable[int]) -> Group:
        return self.Difference(self, self.Incl(ranks))

    def Range_incl(self, ranks: Iterable[tuple[int, int, int]]) -> Group:
        return self.Incl(_expand(ranks))

    def Range_excl(self, ranks: Iterable[tuple[int, int, int]]) -> Group:
        return self.Excl(_expand(ranks))

    def Free(self) -> None:
        self._members()
        self.free()

    def free(self) -> None:
        if self is not EMPTY:
            self._target = None


def _expand(triples: Iterable[tuple[int, int, int]]) -> list[int]:
    comm_ranks: list[int] = []
    for first, last, stride in triples:
        if not stride:
            raise error("ARG")
        comm_ranks += range(first, last + (1 if stride > 0 else -1), stride)
    return comm_ranks


EMPTY = Group._of([])
