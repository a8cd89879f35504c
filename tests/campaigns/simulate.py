"""`simulate.py JOBS FIRST_SEED`: the simulation, for about so many jobs. It prints each failure with its seed."""

import sys
import time

from support.simulation import JOBS, simulate

jobs, first = map(int, sys.argv[1:])
began, failures = time.monotonic(), 0
for seed in range(first, first + jobs // JOBS):
    try:
        simulate(seed)
    except AssertionError as error:
        failures += 1
        print(error, flush=True)
print(f"{jobs // JOBS * JOBS:,} jobs in {time.monotonic() - began:.0f} s: {failures} runs failed")
sys.exit(bool(failures))
