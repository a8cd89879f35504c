"""threadpoolctl: the pools that it finds and limits, and the variable that it sets."""

import os

import numpy as np
import threadpoolctl

from probe import report

CHANGES = [{"env": {"OMP_NUM_THREADS": "2", "KMP_DUPLICATE_LIB_OK": "False"}}]


def counts():
    return sorted(pool["num_threads"] for pool in threadpoolctl.threadpool_info())


report(threads=counts(), duplicates=os.environ["KMP_DUPLICATE_LIB_OK"])
with threadpoolctl.threadpool_limits(1):
    report(limited=counts(), product=(np.ones((300, 300)) @ np.ones((300, 300))).sum())
