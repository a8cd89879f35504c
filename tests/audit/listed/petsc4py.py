"""petsc4py: it starts MPI from C, and reads its options then, so only numpy is imported ahead."""

import sys

import petsc4py

petsc4py.init(sys.argv)
from petsc4py import PETSc

from probe import report

CHANGES = [{"env": {"PETSC_OPTIONS": "-size 6"}}, {"files": {".petscrc": "-size 8"}}, {"args": ["-size", "10"]}]

vector = PETSc.Vec().createMPI(PETSc.Options().getInt("size", 4))
vector.set(1)
report(ranks=PETSc.COMM_WORLD.size, total=vector.sum(), own=vector.getOwnershipRange())
