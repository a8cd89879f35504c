"""ASE: it looks in sys.modules for mpi4py, reads a settings file, and has a trajectory that is left open."""

import numpy as np
from mpi4py import MPI
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.config import cfg
from ase.io.trajectory import Trajectory
from ase.parallel import world

from probe import report

CHANGES = [{"files": {"~/.config/ase/config.ini": "[espresso]\ncommand = pw.x\n"}}]

atoms = bulk("Cu", cubic=True)
atoms.calc = EMT()
report(energy=atoms.get_potential_energy(), world=[world.rank, world.size], size=MPI.COMM_WORLD.size)
trajectory = Trajectory("copper.traj", "w", atoms)
trajectory.write()
atoms.rattle(rng=np.random)
report(draw=atoms.positions[0].tolist(), sections=sorted(cfg.parser.sections()))
