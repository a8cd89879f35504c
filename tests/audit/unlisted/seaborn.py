"""seaborn: the colour maps and settings that it adds to a shared matplotlib, and its bootstrap."""

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from seaborn.algorithms import bootstrap

from probe import rank, report

CHANGES = [{"files": {"matplotlibrc": "figure.figsize: 2, 2\n"}}]

sns.set_theme(style="darkgrid")
sns.heatmap(np.arange(9).reshape(3, 3), cmap="rocket")
plt.savefig(f"map{rank}.png", dpi=30)
report(background=plt.rcParams["axes.facecolor"], size=plt.rcParams["figure.figsize"], maps=len(plt.colormaps()))
report(draw=bootstrap(np.sqrt(np.arange(50)), n_boot=3).tolist())
