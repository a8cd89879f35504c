"""zarr: the thread that runs its event loop, and its settings."""

import numpy as np
from mpi4py import MPI
import zarr

from probe import report

CHANGES = [{"env": {"ZARR_ASYNC__CONCURRENCY": "3"}}, {"files": {"~/.config/zarr/zarr.yaml": "array:\n  order: F\n"}}]

array = zarr.create_array(f"field{MPI.COMM_WORLD.rank}.zarr", shape=(8, 8), chunks=(4, 4), dtype="f8")
array[:] = np.arange(64.0).reshape(8, 8)
report(total=float(array[:].sum()), order=zarr.config.get("array.order"))
report(concurrency=zarr.config.get("async.concurrency"))
