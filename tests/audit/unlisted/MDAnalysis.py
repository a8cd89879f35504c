"""MDAnalysis: the logging that its import sets up, and a trajectory in C that is left open."""

import logging

import numpy as np
from mpi4py import MPI
import MDAnalysis as mda

from probe import report


def write(universe):
    writer = mda.Writer(f"steps{MPI.COMM_WORLD.rank}.xtc", len(universe.atoms))
    for _ in range(3):
        universe.atoms.translate([1, 0, 0])
        writer.write(universe.atoms)
    return writer


universe = mda.Universe.empty(12, trajectory=True)
universe.atoms.positions = np.arange(36.0).reshape(12, 3)
universe.dimensions = [50, 50, 50, 90, 90, 90]
writer = write(universe)
report(centre=universe.atoms.center_of_geometry().tolist(), handlers=len(logging.getLogger("MDAnalysis").handlers))
