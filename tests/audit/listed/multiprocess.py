"""multiprocess: its key, its heap, which notes a pid, and a pool that a rank starts."""

import multiprocess
import multiprocess.sharedctypes

from probe import comm, rank, report

process = multiprocess.current_process()
report(key=process.authkey.hex(), name=process.name, parent=multiprocess.parent_process())
value = multiprocess.Value("i", rank)
comm.Barrier()
report(value=value.value)
with multiprocess.Pool(1) as pool:
    report(squares=pool.map(lambda number: number**2, range(3)))
