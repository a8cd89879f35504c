"""sympy: its generators, dummies that travel between ranks, and its settings."""

import sympy
from sympy.abc import x
from sympy.core import cache, random
from sympy.external.gmpy import GROUND_TYPES

from probe import comm, report

CHANGES = [{"env": {"SYMPY_USE_CACHE": "no", "SYMPY_GROUND_TYPES": "python"}}]

report(draw=random.random(), prime=sympy.randprime(2, 10**15), matrix=sympy.randMatrix(3).tolist())
report(assumptions=random._assumptions_rng.random(), polynomial=sympy.random_poly(x, 5, -99, 99))
dummy = sympy.Dummy("d")
report(index=dummy.dummy_index, distinct=len(set(comm.allgather(dummy))))
report(cache=cache.USE_CACHE, ground=GROUND_TYPES, pretty=sympy.pretty(sympy.sqrt(x)))
report(integral=sympy.integrate(x**2, x), roots=sympy.solve(x**2 - 4))
