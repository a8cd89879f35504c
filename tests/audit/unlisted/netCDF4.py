"""netCDF4: the settings files that its C library reads as it loads, and a dataset that is left open."""

import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

from probe import rank, report

CHANGES = [{"files": {"~/.ncrc": "HTTP.VERBOSE=1\n"}}, {"args": ["7"]}]


def start(timeout):
    if rank == 0:
        Path(".ncrc").write_text(f"HTTP.TIMEOUT={timeout}\n")
    MPI.COMM_WORLD.Barrier()
    import netCDF4

    report(timeout=netCDF4.rc_get("HTTP.TIMEOUT"), verbose=netCDF4.rc_get("HTTP.VERBOSE"))
    return netCDF4.Dataset(f"field{rank}.nc", "w", format="NETCDF3_CLASSIC")


dataset = start(sys.argv[1] if sys.argv[1:] else "3")
dataset.createDimension("step", None)
dataset.createVariable("energy", "f8", ["step"])[:] = np.arange(100.0)
