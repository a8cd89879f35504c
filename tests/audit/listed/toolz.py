"""toolz: a random sample, and `tlz` with its own finder."""

import tlz
import toolz

from probe import report

report(sample=list(toolz.random_sample(0.5, range(100))), counts=tlz.frequencies("abb"))
