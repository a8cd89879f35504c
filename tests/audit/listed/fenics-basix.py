"""Basix: an element and a quadrature rule, which it works out with LAPACK."""

import basix

from probe import report

element = basix.create_element(basix.ElementFamily.P, basix.CellType.triangle, 2)
points, weights = basix.make_quadrature(basix.CellType.triangle, 2)
report(values=element.tabulate(0, points).round(12).tolist(), weights=weights.tolist())
