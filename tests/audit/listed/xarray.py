"""xarray: the tokens and order of its locks, options, and a file that is written and then left open."""

import pickle

import numpy as np
import xarray as xr
from xarray.backends import locks

from probe import comm, rank, report

both = locks.CombinedLock([locks.HDF5_LOCK, locks.NETCDFC_LOCK])
sent = comm.allgather(locks.HDF5_LOCK)[1 - rank]
copied = pickle.loads(pickle.dumps(locks.HDF5_LOCK))
report(hdf5=locks.HDF5_LOCK.token, netcdf=locks.NETCDFC_LOCK.token)
report(sent_is_own=sent.lock is locks.HDF5_LOCK.lock, copy_is_own=copied.lock is locks.HDF5_LOCK.lock)
report(one_order=both.locks == xr.backends.netCDF4_.NETCDF4_PYTHON_LOCK.locks)
report(width=xr.get_options()["display_width"])

data = xr.Dataset({"height": ("x", np.arange(6.0))}, coords={"x": np.arange(6)})
report(means=data.height.coarsen(x=2).mean().values.tolist(), shown=repr(data))
data.to_netcdf(f"{rank}.nc", engine="scipy")
opened = xr.open_dataset(f"{rank}.nc", engine="scipy")
report(total=float(opened.height.sum()))
