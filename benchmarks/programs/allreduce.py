"""numpy and one Allreduce."""

import numpy as np
from mpi4py import MPI

total = np.empty(4)
MPI.COMM_WORLD.Allreduce(np.ones(4), total)
assert total[0] == MPI.COMM_WORLD.size
