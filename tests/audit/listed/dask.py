"""dask: draws, keys, its pool of threads, and each place that settings come from."""

import dask
import dask.array as da
import dask.system

from probe import report

CHANGES = [
    {"files": {"~/.config/dask/own.yaml": "array: {chunk-size: 1MiB}"}},
    {"env": {"DASK_ARRAY__CHUNK_SIZE": "2MiB"}},
]

report(draw=da.random.random(2).compute().tolist(), new=da.random.default_rng().random(2).compute().tolist())
report(key=dask.delayed(abs)(-1).key, token=dask.base.tokenize([1, 2]))
report(chunk=dask.config.get("array.chunk-size"), cpus=dask.system.CPU_COUNT)
report(total=da.ones(100, chunks=10).sum().compute())
