"""SimPy: draws from the standard generator, and a process whose `finally` runs only as the interpreter ends."""

import random

from mpi4py import MPI
import simpy

from probe import report


def arrivals(environment, log):
    try:
        for _ in range(3):
            yield environment.timeout(random.expovariate(1))
            times.append(environment.now)
        yield environment.event()
    finally:
        log.write(b"stopped\n")
        log.close()


times = []
environment = simpy.Environment()
process = environment.process(arrivals(environment, open(f"queue{MPI.COMM_WORLD.rank}.log", "wb", buffering=0)))
environment.run()
report(draw=times)
