"""MPI.Cartcomm: ranks on a grid, in row-major order."""

from __future__ import annotations

import math
import operator

from . import buffers
from .communicators import Intracomm
from .library import error, real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence


def create(comm: Intracomm, dims: Sequence[int], periods: Any) -> Any:
    dims = [operator.index(length) for length in dims]
    periods = periods if hasattr(periods, "__len__") else [bool(periods)] * len(dims)
    periods = buffers.integers([bool(period) for period in periods], len(dims))
    if any(length <= 0 for length in dims):
        raise error("DIMS")
    if math.prod(dims) > comm.size:
        raise error("ARG")
    colour = 0 if comm.rank < math.prod(dims) else real.UNDEFINED
    return _on_grid(comm._split("Create_cart", Cartcomm, colour, 0), dims, periods)


def _on_grid(comm: Cartcomm, dims: list[int], periods: list[int]) -> Cartcomm:
    if comm:
        comm._seat().grid = dims, [int(period) for period in periods]
    return comm


class Topocomm(Intracomm):
    pass


class Cartcomm(Topocomm):
    def _grid(self) -> tuple[list[int], list[int]]:
        if not (grid := self._seat().grid):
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
