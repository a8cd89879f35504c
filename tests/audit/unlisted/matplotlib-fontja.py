"""matplotlib-fontja: its import changes matplotlib's settings, which must not reach a run that does not import it."""

import importlib
import sys

from mpi4py import MPI
import matplotlib

from probe import report

CHANGES = [{"args": ["--plain"]}, {"files": {"matplotlibrc": "font.size: 17\n"}}]

if "--plain" not in sys.argv:
    importlib.import_module("matplotlib_fontja")
report(family=matplotlib.rcParams["font.family"], size=matplotlib.rcParams["font.size"], ranks=MPI.COMM_WORLD.size)
