"""Solve Laplace's equation on a line with PETSc's conjugate gradients."""

import sys

import petsc4py

petsc4py.init(sys.argv)

from petsc4py import PETSc  # noqa: E402

n = PETSc.Options().getInt("n", 32)
A = PETSc.Mat().createAIJ([n, n], nnz=3)
for row in range(*A.getOwnershipRange()):
    A[row, row] = 2.0
    if row > 0:
        A[row, row - 1] = -1.0
    if row < n - 1:
        A[row, row + 1] = -1.0
A.assemble()

x, b = A.createVecs()
b.set(1.0)
ksp = PETSc.KSP().create()
ksp.setOperators(A)
ksp.setType("cg")
ksp.getPC().setType("jacobi")
ksp.setTolerances(rtol=1e-10)
ksp.setFromOptions()
ksp.solve(b, x)
PETSc.Sys.Print(f"norm of the solution {x.norm():.4f}")
