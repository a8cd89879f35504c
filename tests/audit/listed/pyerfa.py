"""pyerfa: a date, and the table of leap seconds that a rank changes for itself."""

import erfa

from probe import rank, report

if rank == 0:
    erfa.leap_seconds.set(erfa.leap_seconds.get()[:-1])
report(date=[float(part) for part in erfa.cal2jd(2020, 1, 1)], leaps=len(erfa.leap_seconds.get()))
