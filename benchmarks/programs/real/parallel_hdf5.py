"""Each rank writes a row of one HDF5 file, and rank 0 reads them all back."""

import os
import tempfile

import h5py
import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
folder = comm.bcast(tempfile.mkdtemp() if comm.rank == 0 else None)
path = os.path.join(folder, "rows.h5")

with h5py.File(path, "w", driver="mpio", comm=comm) as file:
    rows = file.create_dataset("rows", (comm.size, 1000), dtype="f8")
    rows[comm.rank] = np.arange(1000) * (comm.rank + 1)

if comm.rank == 0:
    with h5py.File(path) as file:
        print(f"shape {file['rows'].shape}, sum {file['rows'][:].sum():.0f}")
    os.remove(path)
    os.rmdir(folder)
