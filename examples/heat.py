"""Heat spreading through a square plate whose top edge is hot: Jacobi iteration with halo exchange.

Each rank owns a band of rows, and keeps a copy of the row on either side of it: the halo.
The answer is the same for any number of ranks.

mpjrun -n 4 examples/heat.py [POINTS]
"""

import sys

import numpy as np
from mpi4py import MPI

TOLERANCE = 1e-3
CHECK_EVERY = 50  # a global reduction costs more than a step

comm = MPI.COMM_WORLD
points = int(sys.argv[1]) if len(sys.argv) > 1 else 48
if comm.size > points:
    sys.exit(f"{points} rows are too few for {comm.size} ranks")

rows = len(np.array_split(range(points), comm.size)[comm.rank])
above = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
below = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL

plate = np.zeros((rows + 2, points + 2))
if comm.rank == 0:
    plate[0] = 100.0


def step():
    """Returns the largest change in this band. Nothing comes from PROC_NULL, so the edges stay as they are."""
    comm.Sendrecv(plate[1], dest=above, recvbuf=plate[-1], source=below)
    comm.Sendrecv(plate[-2], dest=below, recvbuf=plate[0], source=above)
    new = (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]) / 4
    change = np.abs(new - plate[1:-1, 1:-1]).max()
    plate[1:-1, 1:-1] = new
    return change


steps, change = 0, np.inf
while change > TOLERANCE:
    for _ in range(CHECK_EVERY):
        mine = step()
    steps += CHECK_EVERY
    change = comm.allreduce(mine, op=MPI.MAX)

bands = comm.gather(plate[1:-1, 1:-1], root=0)
if comm.rank == 0:
    print(f"settled after {steps} steps; the mean temperature is {np.vstack(bands).mean():.4f}")
