"""pyproj: the database that PROJ holds open, and settings from variables."""

from mpi4py import MPI
import pyproj

from probe import report

CHANGES = [{"env": {"PROJ_USER_WRITABLE_DIRECTORY": "grids"}}]

to_utm = pyproj.Transformer.from_crs(4326, 32632 + MPI.COMM_WORLD.rank)
report(point=to_utm.transform(48.0, 11.0), name=to_utm.target_crs.name, folder=pyproj.datadir.get_user_data_dir())
