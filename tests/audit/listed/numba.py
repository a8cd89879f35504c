"""numba: the generators of compiled code, its threads, and its settings."""

import random

import numba
import numpy as np
from numba import njit, prange

from probe import report

CHANGES = [
    {"env": {"NUMBA_NUM_THREADS": "3"}},
    {"files": {".numba_config.yaml": "disable_jit: 1"}},
]


@njit
def draw():
    return random.random(), np.random.random()


@njit(parallel=True)
def total(count):
    result = 0
    for number in prange(count):
        result += number
    return result


python_draw, numpy_draw = draw()
report(python_draw=python_draw, numpy_draw=numpy_draw, total=total(100))
report(compiled=hasattr(draw, "signatures"), threads=numba.get_num_threads())
