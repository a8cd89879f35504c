"""mpi4py-fft: a transform, and a parallel file from an h5py that comes before MPI."""

import numpy as np
import h5py
from mpi4py_fft import PFFT, newDistArray

from probe import comm, rank, report

transform = PFFT(comm, (8, 8), dtype=float, planner_effort="FFTW_ESTIMATE")
field = newDistArray(transform, False)
field[:] = rank + 1
spectrum = transform.forward(field)
report(shape=field.shape, power=round(float(np.abs(spectrum).sum()), 9))

if h5py.get_config().mpi:
    with h5py.File("field.h5", "w", driver="mpio", comm=comm) as file:
        dataset = file.create_dataset("field", (8, 8), "d", track_times=False)
        dataset[field.local_slice()] = field
