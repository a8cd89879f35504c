"""Calls on ranks that are up, and large arrays, beside ipyparallel's MPI engines.

`world.py [calls] [arrays]` runs some parts. MEGABYTES sets the array's size, 1000 by default.
"""

import contextlib
import logging
import os
import statistics
import time

import ipyparallel
import numpy
from measure import BIN, in_turn, report, run_parts

import mpj

MEGABYTES = int(os.environ.get("MEGABYTES", 1000))
os.environ["PATH"] = f"{BIN}:{os.environ['PATH']}"  # for the engines' mpiexec


@contextlib.contextmanager
def both(ranks):
    """Our way and the peer's to call a function on each of so many ranks."""
    cluster = ipyparallel.Cluster(engines="mpi", n=ranks, log_level=logging.ERROR)
    with cluster as client, mpj.World(n=ranks) as world:
        yield world.run, client[:].apply_sync


def timed(call, *args, **options):
    start = time.perf_counter()
    values = call(*args, **options)
    return time.perf_counter() - start, values


def rank():
    from mpi4py import MPI

    return MPI.COMM_WORLD.rank


def calls():
    def milliseconds(call):
        assert sorted(call(rank)) == [0, 1, 2, 3]
        return 1000 * statistics.median(timed(call, rank)[0] for _ in range(50))

    with both(4) as (ours, theirs):
        report(
            "A call on 4 ranks that are up; the target is under 5 ms", in_turn(ours, theirs, 5, milliseconds), 1, "ms"
        )


def arrays():
    def seconds(call):
        took, (back,) = timed(call, lambda array: array, sent)
        assert (len(back), back[-1]) == (len(sent), sent[-1])
        return took

    def new_job(*args):
        return mpj.run(*args, n=1)

    sent = numpy.arange(MEGABYTES * 10**6 // 8)
    with both(1) as (ours, theirs):
        for name, call in [("World.run", ours), ("mpj.run", new_job)]:
            report(f"{name}, {MEGABYTES} MB and back; the target is 2 s a GB", in_turn(call, theirs, 3, seconds), 1)


if __name__ == "__main__":
    run_parts(calls, arrays)
