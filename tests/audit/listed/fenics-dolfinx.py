"""DOLFINx: it starts MPI from C, so only the packages that describe and compile its forms are imported ahead."""

from dolfinx import fem, mesh

from probe import comm, report

square = mesh.create_unit_square(comm, 4, 4)
space = fem.functionspace(square, ("Lagrange", 1))
function = fem.Function(space)
function.interpolate(lambda x: x[0])
owned = function.x.array[: space.dofmap.index_map.size_local]
report(unknowns=space.dofmap.index_map.size_global, total=round(comm.allreduce(float(owned.sum())), 9))
