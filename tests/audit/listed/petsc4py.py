"""petsc4py: it starts MPI from C, and reads its options then, so only numpy is imported ahead."""

from petsc4py import PETSc

from probe import report

CHANGES = [{"env": {"PETSC_OPTIONS": "-size 6"}}, {"files": {".petscrc": "-size 8"}}]

vector = PETSc.Vec().createMPI(PETSc.Options().getInt("size", 4))
vector.set(1)
report(ranks=PETSc.COMM_WORLD.size, total=vector.sum(), own=vector.getOwnershipRange())
