"""PyTables: Blosc's threads, and a table with unwritten rows that its exit handler closes."""

import atexit
import os

import numpy as np
from mpi4py import MPI

from probe import report

NAME = f"steps{MPI.COMM_WORLD.rank}.h5"


@atexit.register  # before the import, so that it runs after the package's handler
def read_back():
    import tables

    report(open_at_exit=bool(file.isopen))
    with tables.open_file(NAME) as stored:
        report(energies=stored.root.steps.col("energy").tolist())
    os.remove(NAME)  # since it has the time in whole seconds


def start():
    import tables

    file = tables.open_file(NAME, "w")
    file.create_table("/", "steps", np.dtype([("energy", "f8")]), filters=tables.Filters(5, "blosc"))
    return file


file = start()
table = file.root.steps
for step in range(10):
    table.row["energy"] = step
    table.row.append()
report(threads=file.params["MAX_BLOSC_THREADS"], written=int(table.nrows))
