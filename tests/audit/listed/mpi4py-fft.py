"""mpi4py-fft: a transform, and a parallel file that MPI_Finalize must close, since h5py comes after MPI."""

import numpy as np
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray
import h5py

from probe import comm, rank, report

transform = PFFT(comm, (8, 8), dtype=float, planner_effort="FFTW_ESTIMATE")
field = newDistArray(transform, False)
field[:] = rank + 1
spectrum = transform.forward(field)
report(shape=field.shape, power=round(float(np.abs(spectrum).sum()), 9))

if h5py.get_config().mpi:
    file = h5py.File("field.h5", "w", driver="mpio", comm=comm)
    dataset = file.create_dataset("field", (8, 8), "d", track_times=False)
    dataset[field.local_slice()] = field
MPI.Finalize()
