"""Interpolate a function on a distributed mesh with FEniCSx, and integrate its square."""

import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

domain = mesh.create_unit_square(MPI.COMM_WORLD, 16, 16)
space = fem.functionspace(domain, ("Lagrange", 1))
u = fem.Function(space)
u.interpolate(lambda x: np.sin(np.pi * x[0]) * np.sin(np.pi * x[1]))

local = fem.assemble_scalar(fem.form(u * u * ufl.dx))
total = domain.comm.allreduce(local, op=MPI.SUM)
if domain.comm.rank == 0:
    print(f"integral {total:.8f}")
