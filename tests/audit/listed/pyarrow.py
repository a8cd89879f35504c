"""pyarrow: its generator, its pools of threads and memory, and writers that are left open."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from probe import rank, report

CHANGES = [{"env": {"OMP_NUM_THREADS": "2", "ARROW_DEFAULT_MEMORY_POOL": "system", "ARROW_IO_THREADS": "3"}}]

report(draw=pc.random(2).to_pylist(), seeded=pc.random(2, initializer=1).to_pylist())
report(threads=pa.cpu_count(), for_io=pa.io_thread_count(), pool=pa.default_memory_pool().backend_name)
report(simd=pa.runtime_info().simd_level)

table = pa.table({"number": range(1000)})
pyarrow.csv.write_csv(table, f"{rank}.csv")
report(total=pc.sum(ds.dataset(f"{rank}.csv", format="csv").to_table()["number"]).as_py())
own = pq.ParquetWriter(f"own{rank}.parquet", table.schema)
own.write_table(table)
pa.stored_stream = pa.output_stream(f"stored{rank}.bin", buffer_size=4096)
pa.stored_stream.write(b"left open")
