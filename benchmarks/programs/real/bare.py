"""The least that an MPI program does: start, reduce one number, and end."""

from mpi4py import MPI

comm = MPI.COMM_WORLD
total = comm.allreduce(comm.rank + 1)
if comm.rank == 0:
    print(f"{comm.size} ranks, total {total}")
