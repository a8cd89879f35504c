"""numexpr: its pool, whether the import starts it or the program does."""

import numexpr
import numpy as np

from probe import report

CHANGES = [{"env": {"NUMEXPR_NUM_THREADS": "2", "NUMEXPR_MAX_THREADS": "3"}}]

numbers = np.arange(10**6)
report(threads=numexpr.get_num_threads(), most=numexpr.MAX_THREADS, total=numexpr.evaluate("2 * numbers").sum())
numexpr.set_num_threads(2)
report(in_pool=numexpr.evaluate("3 * numbers").sum())
