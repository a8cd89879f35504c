"""Each rank takes one year's monthly means with xarray, and rank 0 averages the years."""

import numpy as np
import pandas as pd
import xarray as xr

try:
    from mpi4py import MPI
except ImportError:
    raise SystemExit("this analysis needs mpi4py") from None

comm = MPI.COMM_WORLD
days = pd.date_range(f"{2000 + comm.rank}-01-01", periods=365)
readings = np.random.default_rng(comm.rank).normal(15, 5, (365, 4))
temperature = xr.DataArray(readings, coords={"time": days}, dims=("time", "station"))

years = comm.gather(temperature.groupby("time.month").mean())
if comm.rank == 0:
    climate = xr.concat(years, "year").mean(("year", "station"))
    print(f"warmest month {int(climate.idxmax())}, at {float(climate.max()):.4f}")
