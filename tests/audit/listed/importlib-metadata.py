"""importlib-metadata: a distribution beside the program, whose version changes."""

import importlib_metadata

from probe import report

CHANGES = [
    {"files": {"own.dist-info/METADATA": "Name: own\nVersion: 1"}},
    {"files": {"own.dist-info/METADATA": "Name: own\nVersion: 2"}},
]

report(own=[each.version for each in importlib_metadata.distributions(name="own")])
report(installed=importlib_metadata.version("mpi4py"))
