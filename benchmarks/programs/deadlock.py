import os

from mpi4py import MPI

world = MPI.COMM_WORLD
world.Barrier()
if world.rank == 0:
    print(os.environ["MPJ_JOB_ID"])
    world.recv(source=1)
world.Barrier()
