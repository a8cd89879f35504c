"""kiwisolver: a solved constraint."""

import kiwisolver

from probe import report

width = kiwisolver.Variable("width")
solver = kiwisolver.Solver()
solver.addConstraint(2 * width == 6)
solver.updateVariables()
report(width=width.value())
