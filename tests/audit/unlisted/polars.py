"""polars: its pool of threads in Rust, its generator, and settings from variables."""

import numpy as np
import polars as pl

from probe import rank, report

CHANGES = [{"env": {"POLARS_MAX_THREADS": "3", "POLARS_FMT_MAX_ROWS": "2"}}]

frame = pl.DataFrame({"group": np.arange(1000) % 5, "value": np.arange(1000)})
sums = frame.group_by("group").sum().sort("group")
sums.write_parquet(f"sums{rank}.parquet")
report(shown=str(sums), threads=pl.thread_pool_size(), draw=frame["value"].sample(8, shuffle=True).to_list())
