"""FFCx: the code for a form, and its options file, which it reads when it is first asked."""

import basix.ufl
import ffcx.codegeneration.jit
import ffcx.compiler
import ufl

from probe import report

CHANGES = [{"files": {"ffcx_options.json": '{"scalar_type": "float32"}'}}]

mesh = ufl.Mesh(basix.ufl.element("Lagrange", "triangle", 1, shape=(2,)))
space = ufl.FunctionSpace(mesh, basix.ufl.element("Lagrange", "triangle", 1))
options = ffcx.get_options()
code = ffcx.compiler.compile_ufl_objects([ufl.TestFunction(space) * ufl.dx], options=options)
report(options=options, single="float* restrict A" in str(code))
