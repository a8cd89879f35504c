"""Prints the one-way time of a message between two ranks, in microseconds: the best of many batches."""

import sys

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
size, trips = map(int, sys.argv[1:])
message = np.ones(size, "u1")
peer = 1 - comm.rank
first, second = (comm.Send, comm.Recv) if comm.rank == 0 else (comm.Recv, comm.Send)

times = []
for _ in range(40):
    comm.Barrier()
    start = MPI.Wtime()
    for _ in range(trips):
        first(message, peer)
        second(message, peer)
    times.append((MPI.Wtime() - start) / trips / 2)
if comm.rank == 0:
    print(min(times) * 1e6)
