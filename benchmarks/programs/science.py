"""numpy, scipy.linalg and pandas, and one Allreduce."""

import numpy as np
import pandas as pd
import scipy.linalg
from mpi4py import MPI

total = np.empty(4)
MPI.COMM_WORLD.Allreduce(np.ones(4), total)
assert pd.Series(total).sum() == 2 * scipy.linalg.norm(total)
