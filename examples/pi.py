"""Pi as the area under 4 / (1 + x^2) from 0 to 1. Each rank sums every size-th strip.

mpjrun -n 4 examples/pi.py [STRIPS]
"""

import math
import sys

from mpi4py import MPI

comm = MPI.COMM_WORLD
strips = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000

middles = ((strip + 0.5) / strips for strip in range(comm.rank, strips, comm.size))
mine = math.fsum(4 / (1 + x * x) for x in middles) / strips
pi = comm.reduce(mine, op=MPI.SUM, root=0)

if comm.rank == 0:
    print(f"pi is about {pi:.10f}, from {strips:,} strips on {comm.size} ranks")
