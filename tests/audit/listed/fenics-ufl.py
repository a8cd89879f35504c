"""UFL: the counters that number its objects, on which the signature of a form depends."""

import basix.ufl
import ufl

from probe import report

mesh = ufl.Mesh(basix.ufl.element("Lagrange", "triangle", 1, shape=(2,)))
function = ufl.Coefficient(ufl.FunctionSpace(mesh, basix.ufl.element("Lagrange", "triangle", 1)))
form = ufl.inner(ufl.grad(function), ufl.grad(function)) * ufl.dx
report(counts=[mesh.ufl_id(), function.count(), ufl.Index().count()], signature=form.signature())
