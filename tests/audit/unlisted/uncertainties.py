"""uncertainties: variables that are told apart by identity, when they come from ranks with the same addresses."""

import numpy as np
from mpi4py import MPI
from uncertainties import ufloat, unumpy

from probe import report

length = ufloat(2.0, 0.1)
first, second = MPI.COMM_WORLD.allgather(length)
report(own=f"{length - length:.3f}", between_ranks=f"{first - second:.3f}")
report(mean=f"{np.mean(unumpy.uarray([1, 2, 3], [0.1, 0.2, 0.3])):.4f}")
