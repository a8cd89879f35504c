"""narwhals: a query on a pandas frame."""

import narwhals as nw
import pandas as pd

from probe import report

frame = nw.from_native(pd.DataFrame({"a": range(100)}))
report(total=int(frame.select(nw.col("a").sum()).item()), sample=frame.sample(20)["a"].to_list())
report(column=nw.generate_temporary_column_name(8, frame.columns))
