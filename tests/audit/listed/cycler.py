"""cycler: a product of cycles."""

from cycler import cycler

from probe import report

report(styles=list(cycler(color="rg") * cycler(width=[1, 2])))
