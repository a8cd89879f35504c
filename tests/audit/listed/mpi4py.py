"""mpi4py: how MPI has started, its settings, its utilities, and what runs as it ends."""

import atexit

import mpi4py
import mpi4py.futures
from mpi4py import MPI
from mpi4py.util import pkl5

from probe import comm, rank, report

CHANGES = [
    {"env": {"MPI4PY_PICKLE_PROTOCOL": "2", "MPI4PY_PICKLE_THRESHOLD": "99"}},
    {"env": {"MPI4PY_RC_THREAD_LEVEL": "funneled"}},
]

report(rank=rank, size=comm.size, level=MPI.Query_thread(), is_main=MPI.Is_thread_main(), rc=vars(mpi4py.rc))
report(protocol=MPI.pickle.PROTOCOL, threshold=MPI.pickle.THRESHOLD, host=MPI.Get_processor_name())
report(returns_errors=comm.Get_errhandler() == MPI.ERRORS_RETURN, neighbours=comm.Split_type(MPI.COMM_TYPE_SHARED).size)
report(total=comm.allreduce(rank + 1), large=pkl5.Intracomm(comm).bcast(rank))
with mpi4py.futures.MPICommExecutor(comm) as executor:
    report(mapped=executor and list(executor.map(abs, [-1, -2])))

file = MPI.File.Open(comm, "common.bin", MPI.MODE_CREATE | MPI.MODE_WRONLY)
file.Write_at_all(rank, bytes([rank + 1]))
file.Close()
atexit.register(lambda: report(finalized_before_exit_handlers=MPI.Is_finalized()))
