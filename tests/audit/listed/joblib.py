"""joblib: worker processes and threads that a rank starts, and its settings."""

import os

import joblib
from joblib import Parallel, delayed

from probe import rank, report

CHANGES = [{"env": {"JOBLIB_MULTIPROCESSING": "0"}}]

report(cpus=joblib.cpu_count(), jobs=joblib.effective_n_jobs(2), digest=joblib.hash([1, "a"]))
report(squares=Parallel(2, prefer="threads")(delayed(pow)(n, 2) for n in range(4)))
parents = Parallel(2)(delayed(os.getppid)() for _ in range(2))
report(own_workers=set(parents) == {os.getpid()})
joblib.dump([1, 2], f"{rank}.joblib")
