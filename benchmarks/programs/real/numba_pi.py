"""Integrate for pi with a kernel that numba compiles once and keeps on disk."""

from mpi4py import MPI
from numba import njit


@njit(cache=True)
def partial_sum(first, stride, steps):
    total = 0.0
    for step in range(first, steps, stride):
        x = (step + 0.5) / steps
        total += 4.0 / (1.0 + x * x)
    return total / steps


comm = MPI.COMM_WORLD
pi = comm.reduce(partial_sum(comm.rank, comm.size, 1_000_000))
if comm.rank == 0:
    print(f"pi is about {pi:.10f}")
