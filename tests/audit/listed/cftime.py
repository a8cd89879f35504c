"""cftime: a date in another calendar."""

import cftime

from probe import report

report(date=cftime.num2date(59, "days since 2000-01-01", calendar="360_day"))
