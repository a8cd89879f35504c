"""Draws the start-up table of docs/performance.md. Run it after changing the table; it needs matplotlib."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"

table = (DOCS / "performance.md").read_text().partition("## Start-up")[2].partition("\n## ")[0]
jobs, *sides = zip(*re.findall(r"(?m)^\| (.+?) \| ([\d.]+) s \| ([\d.]+) s \|", table.replace("`", "")), strict=True)
figure = Figure(figsize=(9, 5), layout="constrained")
axes = figure.subplots()
for side, shift, name, colour in zip(sides, (-0.2, 0.2), ("mpjrun", "peer"), ("#1f6fb2", "#b8b8b8"), strict=True):
    bars = axes.barh([row + shift for row in range(len(jobs))], list(map(float, side)), 0.4, label=name, color=colour)
    axes.bar_label(bars, side, padding=3, fontsize=8)
axes.set_yticks(range(len(jobs)), jobs)
axes.invert_yaxis()
axes.set_xlabel("Seconds for the whole command")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, loc="lower right")
figure.savefig(DOCS / "images/start-up.png", dpi=100)
