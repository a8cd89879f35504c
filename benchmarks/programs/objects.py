"""Prints the microseconds that one allreduce of an object takes."""

import time

from mpi4py import MPI

ROUNDS = 100
comm = MPI.COMM_WORLD
comm.allreduce(0)
start = time.perf_counter()
for _ in range(ROUNDS):
    assert comm.allreduce(1) == comm.size
if comm.rank == 0:
    print((time.perf_counter() - start) / ROUNDS * 1e6)
