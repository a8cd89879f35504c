"""schwimmbad: a pool of ranks, whose workers leave by sys.exit, with a function that only dill can send."""

from schwimmbad import MPIPool

from probe import report

report(enabled=MPIPool.enabled())
with MPIPool(use_dill=True) as pool:
    report(squares=pool.map(lambda number: number**2, range(5)))
