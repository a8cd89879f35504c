"""iminuit: the generator and print level of its C++ library, beside a shared numpy."""

import numpy as np
from iminuit import Minuit, util

from probe import rank, report


def loss(x, y):
    return (x - rank) ** 2 + (y - 2) ** 2


fit = Minuit(loss, x=5, y=5).migrad()
scan = Minuit(loss, x=np.random.random(), y=np.random.random()).simplex(ncall=5)
report(values=np.round(fit.values, 4).tolist(), level=fit.print_level, names=util.describe(loss))
report(draw=list(scan.values))
