"""coverage: the lines that a rank runs, and the folder that they are relative to."""

import coverage

from probe import report


def sign(number):
    if number < 0:
        return -1
    return 1


measurement = coverage.Coverage(data_file=None, include=["app.py"])
with measurement.collect():
    sign(1)
data = measurement.get_data()
report(lines={path: sorted(data.lines(path)) for path in data.measured_files()})
