"""numpy: the global generator and new ones, BLAS and its threads, settings, and files that are left open."""

import os
import pickle

import numpy as np
import numpy.ma
from numpy.random import default_rng, rand, standard_normal

from probe import rank, report

CHANGES = [
    {"env": {"OMP_NUM_THREADS": "2"}},
    {"env": {"NUMPY_MADVISE_HUGEPAGE": "0", "NPY_DISABLE_CPU_FEATURES": "AVX2 X86_V3"}},
]

core = np._core if hasattr(np, "_core") else np.core
report(draw=np.random.random(), bound_early=rand(), normal=standard_normal(), new=default_rng().random())
report(entropy=np.random.SeedSequence().entropy, legacy=np.random.RandomState().rand())
bits = np.random.mtrand._rand._bit_generator
report(kind=type(bits), global_entropy=bits._seed_seq.entropy, copied=pickle.loads(pickle.dumps(bits)).random_raw())
np.random.seed(1)
report(seeded=[rand(), standard_normal()])

report(printing=np.get_printoptions(), errors=np.geterr(), huge_pages=core.multiarray._set_madvise_hugepage(False))
report(features=core._multiarray_umath.__cpu_features__, left_behind=os.environ.get("OPENBLAS_MAIN_FREE"))
report(product=(np.ones((400, 400)) @ np.ones((400, 400))).sum(), masked=numpy.ma.masked_less([1, 2], 2).sum())
own_cpus = os.sched_getaffinity(0)
report(on_own_cpus=all(os.sched_getaffinity(int(thread)) <= own_cpus for thread in os.listdir("/proc/self/task")))

mapped = np.memmap(f"mapped{rank}", dtype="i4", mode="w+", shape=100)
mapped[:] = rank + 1
np.stored_file = open(f"stored{rank}.txt", "w")
np.savetxt(np.stored_file, np.arange(10))
