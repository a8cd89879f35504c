"""cvxpy: the solvers that its import looks for, its counter of ids, and its log's stream."""

import logging
import sys

import numpy as np
import cvxpy as cp

from probe import rank, report

x = cp.Variable(3)
problem = cp.Problem(cp.Minimize(cp.sum_squares(x - np.arange(3) - rank)), [x <= 1])
report(optimum=round(problem.solve(), 4), id=x.id, solvers=cp.installed_solvers())
report(streams=[handler.stream in (sys.stdout, sys.stderr) for handler in logging.getLogger("__cvxpy__").handlers])
