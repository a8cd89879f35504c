"""statsmodels: the warning filters that its import adds, and draws from numpy's global generator."""

import warnings

import numpy as np
from statsmodels.regression.linear_model import OLS
from statsmodels.tsa.arima_process import arma_generate_sample

from probe import report

x = np.arange(10.0)
fit = OLS(2 * x + np.sin(x), np.column_stack([np.ones(10), x])).fit()
report(parameters=fit.params.tolist(), draw=arma_generate_sample([1, -0.5], [1], 3).tolist())
report(filters=[(action, category.__name__) for action, _, category, _, _ in warnings.filters])
