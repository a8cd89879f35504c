"""Pint: the registry of the whole application, and units from a file that changes."""

import os

import numpy as np
from mpi4py import MPI
import pint

from probe import report

CHANGES = [{"files": {"units.txt": "stride = 0.8 * meter\n"}}, {"files": {"units.txt": "stride = 0.9 * meter\n"}}]

units = pint.get_application_registry()
if os.path.exists("units.txt"):
    units.load_definitions("units.txt")
    report(stride=units.Quantity(1, "stride").m_as("meter"))
lengths = np.arange(3.0) * units.kilometer
report(total=str(MPI.COMM_WORLD.allreduce(lengths).sum().to("mile")))
