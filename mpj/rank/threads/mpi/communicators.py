"""MPI.Comm, MPI.Intracomm and MPI.Cartcomm: querying a communicator, and creating new ones from it."""

from __future__ import annotations

import math
import operator
import threading

from ...hooks import failure
from .. import ranks, waiting
from ..ranks import running
from . import buffers, groups, matching
from .base import Handle, error, real
from .collective_rounds import enter
from .collectives import Collectives
from .groups import CommState
from .point_to_point import PointToPoint
from .requests import Request, request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

    from .collective_rounds import Table

WORLD, SELF = "MPI_COMM_WORLD", "MPI_COMM_SELF"  # as targets, these mean the running rank's


def _predefined(name: str, rank: ranks.Rank) -> CommState:
    if name == WORLD:
        return CommState("world", range(len(ranks.node_of)), name)
    return CommState(f"self{rank.number}", [rank.number], name)


def end_job(how: str, status: int, detail: str) -> None:
    """Report a failure, and block until the launcher ends the process."""
    failure.report(how, status, detail)
    waiting.count_thread(ranks.current(), -1)
    threading.Event().wait()


def _by_colour(table: Table) -> dict[int, list[int]]:
    members: dict[int, list[int]] = {}
    for colour, _key, _place, number in sorted(table.values()):
        members.setdefault(colour, []).append(number)
    return members


class Comm(Handle, PointToPoint, Collectives):
    def _deref(self) -> CommState:
        state, rank = self._target, running.rank
        if running.library:  # it could catch an exception, and go on as if it were rank 0 of 1
            what = f"{running.library}, an installed library that uses a communicator as it is imported,"
            end_job("unstartable", 1, str(ranks.unsupported(what)))
        if not rank:
            raise ranks.unsupported("MPI in a thread that no rank started")
        if type(state) is str:
            return rank.own(state, lambda: _predefined(state, rank))
        if state is None or state.freed:
            raise error("COMM")
        if state.rank is not rank:
            raise ranks.unsupported(f"Using rank {state.rank.number}'s communicator, which a shared library has kept,")
        return state  # type: ignore[no-any-return]

    def Get_size(self) -> int:
        return self._deref().context.size

    def Get_rank(self) -> int:
        return self._deref().comm_rank

    def Get_group(self) -> groups.Group:
        return groups.group_of(self._deref().context.members)

    def Get_name(self) -> str:
        return self._deref().name

    def Set_name(self, name: str) -> None:
        self._deref().name = name

    def Is_inter(self) -> bool:
        return not self._deref()

    def Is_intra(self) -> bool:
        return not self.Is_inter()

    def Get_topology(self) -> Any:
        return real.CART if self._deref().grid else real.UNDEFINED

    size, rank, group = property(Get_size), property(Get_rank), property(Get_group)
    name, topology = property(Get_name, Set_name), property(Get_topology)
    is_inter, is_intra = property(Is_inter), property(Is_intra)
    is_topo = property(lambda self: bool(self._deref().grid))

    def Compare(self, comm: Comm) -> Any:
        ours, theirs = self._deref().context, comm._deref().context
        result = groups.compare(ours.members, theirs.members)
        return real.CONGRUENT if result == real.IDENT and ours.id != theirs.id else result

    def Get_attr(self, keyval: int) -> Any:
        rank = self._deref().rank
        if keyval == real.APPNUM:
            return rank.section
        return (real.COMM_WORLD if self._target == WORLD else real.COMM_SELF).Get_attr(keyval)

    def Get_errhandler(self) -> Any:
        return real.Errhandler(self._deref().errhandler or real.ERRORS_RETURN)

    def Set_errhandler(self, errhandler: Any) -> None:
        if errhandler not in (real.ERRORS_RETURN, real.ERRORS_ARE_FATAL, real.ERRORS_ABORT):
            raise ranks.unsupported("An error handler of the program's own")
        self._deref().errhandler = errhandler

    def Abort(self, errorcode: int = 0) -> None:
        failure.aborting(errorcode)
        end_job("aborted", errorcode % 256 or int(errorcode != 0), str(errorcode))

    @staticmethod
    def Get_parent() -> Any:
        return Comm()

    def _child(self, kind: type[Comm], colour: object, members: Sequence[int]) -> Any:
        """Create this rank's handle on a new communicator. Call it just after entering the collective that makes it."""
        state = self._deref()
        if state.rank.number not in members:
            return kind._of(None)
        child = CommState(f"{state.context.id}/{state.collectives}:{colour}", members)
        child.errhandler = state.errhandler
        return kind._of(child)

    def Idup(self, info: object = None) -> tuple[Any, Request]:
        state = self._deref()
        pending = enter(state, "Dup", None)
        copy = self._child(type(self), 0, state.context.members)
        copy._target.grid = state.grid
        return copy, request(pending)

    def Dup(self, info: object = None) -> Any:
        copy, making = self.Idup()
        making.Wait()
        return copy

    Clone, Dup_with_info, Idup_with_info = Dup, Dup, Idup

    def _split(self, name: str, kind: type[Comm], colour: int, key: int) -> Any:
        state, colour = self._deref(), operator.index(colour)
        pending = enter(state, name, (colour, operator.index(key), state.comm_rank, state.rank.number))
        waiting.wait(pending)
        return self._child(kind, colour, () if colour == real.UNDEFINED else pending.compute_once(_by_colour)[colour])

    def Split(self, color: int = 0, key: int = 0) -> Any:
        if color < 0 and color != real.UNDEFINED:
            raise error("ARG")
        return self._split("Split", Intracomm, color, key)

    def Split_type(self, split_type: int, key: int = 0, info: object = None) -> Any:
        if split_type not in (real.COMM_TYPE_SHARED, real.UNDEFINED):
            raise ranks.unsupported("Split_type by anything but COMM_TYPE_SHARED")
        colour = split_type if split_type == real.UNDEFINED else ranks.node_of[self._deref().rank.number]
        return self._split("Split_type", Intracomm, colour, key)

    def _members_of(self, group: groups.Group) -> list[int]:
        if not self._deref().context.comm_rank_of.keys() >= set(members := group._members()):
            raise error("GROUP")
        return members

    def Create(self, group: groups.Group) -> Any:
        members = self._members_of(group)
        waiting.wait(enter(self._deref(), "Create", None))
        return self._child(Intracomm, members[:1], members)

    def Free(self) -> None:
        if type(self._target) is str:
            raise error("COMM")
        matching.forget(state := self._deref())
        state.freed, self._target = True, None

    Disconnect = Free

    def free(self) -> None:
        if self and type(self._target) is not str:
            self.Free()


class Intracomm(Comm):
    def Create_group(self, group: groups.Group, tag: int = 0) -> Any:
        state, members = self._deref(), self._members_of(group)
        if state.rank.number not in members:
            return Intracomm()
        key = hash((tag, *members))  # of numbers, so it is the same in every process
        state.subgroups[key] = state.subgroups.get(key, 0) + 1
        return Intracomm._of(CommState(f"{state.context.id}/group{key}:{state.subgroups[key]}", members))

    def Cart_map(self, dims: Sequence[int], periods: object = None) -> Any:
        return self.rank if self.rank < math.prod(dims) else real.UNDEFINED

    def Create_cart(self, dims: Sequence[int], periods: Any = None, reorder: bool = False) -> Any:
        dims = [operator.index(length) for length in dims]
        periods = periods if hasattr(periods, "__len__") else [bool(periods)] * len(dims)
        periods = buffers.integers([bool(period) for period in periods], len(dims))
        if any(length <= 0 for length in dims):
            raise error("DIMS")
        if math.prod(dims) > self.size:
            raise error("ARG")
        colour = 0 if self.rank < math.prod(dims) else real.UNDEFINED
        return _on_grid(self._split("Create_cart", Cartcomm, colour, 0), dims, periods)


def _on_grid(comm: Cartcomm, dims: list[int], periods: list[int]) -> Cartcomm:
    if comm:
        comm._deref().grid = dims, [int(period) for period in periods]
    return comm


class Topocomm(Intracomm):
    pass


class Cartcomm(Topocomm):
    """A communicator whose ranks lie on a grid, in row-major order."""

    def _grid(self) -> tuple[list[int], list[int]]:
        if not (grid := self._deref().grid):
            raise error("TOPOLOGY")
        return grid

    def Get_dim(self) -> int:
        return len(self._grid()[0])

    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        dims, periods = self._grid()
        return dims.copy(), periods.copy(), self.Get_coords(self.rank)

    dim = ndim = property(Get_dim)
    topo = property(Get_topo)
    dims = property(lambda self: self.topo[0])
    periods = property(lambda self: self.topo[1])
    coords = property(lambda self: self.topo[2])
    indegree = outdegree = property(lambda self: 2 * self.dim)
    degrees = property(lambda self: (self.indegree, self.outdegree))
    inedges = outedges = property(lambda self: [rank for axis in range(self.dim) for rank in self.Shift(axis, 1)])
    inoutedges = property(lambda self: (self.inedges, self.outedges))

    def Get_coords(self, rank: int) -> list[int]:
        if not 0 <= (rank := operator.index(rank)) < self.size:
            raise error("RANK")
        coords = []
        for length in reversed(self._grid()[0]):
            rank, coord = divmod(rank, length)
            coords.append(coord)
        return coords[::-1]

    def _rank_at(self, coords: list[int]) -> Any:
        rank = 0
        for coord, length, periodic in zip(coords, *self._grid()):
            if not (periodic or 0 <= coord < length):
                return real.PROC_NULL
            rank = rank * length + coord % length
        return rank

    def Get_cart_rank(self, coords: Sequence[int]) -> Any:
        if (rank := self._rank_at(buffers.integers(coords, self.dim))) == real.PROC_NULL:
            raise error("ARG")
        return rank

    def Shift(self, direction: int, disp: int) -> tuple[int, int]:
        if not 0 <= direction < self.dim:
            raise error("ARG")
        before, after = self.coords, self.coords
        before[direction] -= operator.index(disp)
        after[direction] += operator.index(disp)
        return self._rank_at(before), self._rank_at(after)

    def Sub(self, remain_dims: Sequence[bool]) -> Any:
        kept = buffers.integers([bool(stays) for stays in remain_dims], self.dim)
        dims, periods, coords = self.topo
        corner = self._rank_at([0 if stays else coord for coord, stays in zip(coords, kept)])
        dims, periods = ([value for value, stays in zip(values, kept) if stays] for values in (dims, periods))
        return _on_grid(self._split("Sub", Cartcomm, corner, 0), dims, periods)
