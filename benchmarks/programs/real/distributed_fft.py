"""Transform a distributed cube with mpi4py-fft, and sum its power spectrum."""

import numpy as np
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray

comm = MPI.COMM_WORLD
fft = PFFT(comm, (16, 16, 16), dtype=float, backend="numpy")  # MKL, which PyTorch brings, hides FFTW's functions
u = newDistArray(fft, forward_output=False)
x, y, z = np.ogrid[u.local_slice()]
u[:] = np.sin(2 * np.pi * x / 16) + np.cos(4 * np.pi * y / 16) * z

power = comm.reduce(float(np.sum(np.abs(fft.forward(u)) ** 2)))
if comm.rank == 0:
    print(f"power {power:.6f}")
