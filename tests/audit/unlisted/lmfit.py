"""lmfit: a fit on a shared scipy, and a search that draws from numpy's global generator."""

import numpy as np
import scipy.optimize
import lmfit

from probe import report

x = np.linspace(-3, 3, 31)
y = 2 * np.exp(-(x**2)) + 0.01 * np.sin(9 * x)
model = lmfit.models.GaussianModel()
report(width=round(model.fit(y, model.guess(y, x=x), x=x).params["sigma"].value, 6))
parameters = lmfit.create_params(a={"value": 1, "min": -5, "max": 5})
search = lmfit.minimize(lambda p: p["a"] * x - y, parameters, "differential_evolution", max_nfev=20, polish=False)
report(draw=search.params["a"].value, root=scipy.optimize.brentq(np.cos, 1, 2))
