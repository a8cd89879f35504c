"""mpmath: a draw, the precision, and the choice of back end."""

import mpmath

from probe import report

CHANGES = [{"env": {"MPMATH_NOGMPY": "1"}}]

report(draw=mpmath.rand(), digits=mpmath.mp.dps, backend=mpmath.libmp.BACKEND, zeta=mpmath.zeta(3))
