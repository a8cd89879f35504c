"""matplotlib: each place that settings and styles come from, the back end, ids in SVG, and a PDF that is left open."""

import io
import re

import matplotlib
import matplotlib.pyplot as plt
from matplotlib.backends.backend_pdf import PdfPages
from mpl_toolkits.mplot3d import Axes3D

from probe import rank, report

CHANGES = [
    {"files": {"~/.config/matplotlib/matplotlibrc": "lines.linewidth: 3"}},
    {"files": {"~/.config/matplotlib/stylelib/own.mplstyle": "font.size: 5"}},
    {"files": {"~/.config/matplotlib/stylelib/own.mplstyle": "font.size: 6"}},
    {"files": {"matplotlibrc": "lines.linewidth: 7"}},
    {"env": {"MPLBACKEND": "svg"}},
]

figure = plt.figure(figsize=(1, 1))
figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[]).plot([1, 3, 2])
figure.savefig(f"{rank}.png")
report(width=plt.rcParams["lines.linewidth"], style=plt.style.library.get("own"), backend=matplotlib.get_backend())
report(settings=matplotlib.matplotlib_fname(), projection=Axes3D.name, figures=plt.get_fignums())
drawing = io.StringIO()
figure.savefig(drawing, format="svg")
report(ids=re.findall(r'clipPath id="(\w+)"', drawing.getvalue()))

pages = PdfPages(f"{rank}.pdf", metadata={"CreationDate": None})
pages.savefig(figure)
