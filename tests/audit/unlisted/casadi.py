"""casadi: its C++ generator, which is seeded as the library loads."""

import numpy as np
from mpi4py import MPI
import casadi

from probe import report

x = casadi.SX.sym("x")
slope = casadi.Function("slope", [x], [casadi.gradient(x**3, x)])
report(draw=casadi.DM.rand(3).elements(), numpy_draw=np.random.random())
report(slope=float(slope(MPI.COMM_WORLD.rank + 1)), precision=casadi.DM.get_precision())
