"""h5py: files that are left open, one of them in a shared module, parallel writing, and HDF5's variables."""

import sys

from mpi4py import MPI
import h5py
import numpy as np

from probe import comm, rank, report

CHANGES = [{"env": {"HDF5_PLUGIN_PATH": "/nowhere", "HDF5_DRIVER": "core"}}, {"args": ["--finalize"]}]


def fill(file):
    file.create_dataset("numbers", data=np.arange(1000), chunks=(100,), compression="gzip", track_times=False)
    return file


own = fill(h5py.File(f"own{rank}.h5", "w"))
np.stored_file = fill(h5py.File(f"stored{rank}.h5", "w"))
report(driver=own.driver, plugins=h5py.h5pl.get(0))

if h5py.get_config().mpi:
    common = h5py.File("common.h5", "w", driver="mpio", comm=comm)
    ranks = common.create_dataset("ranks", (comm.size,), "i", track_times=False)
    ranks[rank] = rank + 1
    if "--finalize" in sys.argv:
        MPI.Finalize()  # which closes the file, since h5py came after MPI
    else:
        common.close()
