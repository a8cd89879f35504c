"""bottleneck: a reduction and a moving window."""

import bottleneck

from probe import report

report(mean=bottleneck.nanmean([1, float("nan"), 3]), moving=bottleneck.move_sum([1.0, 2.0, 3.0], 2).tolist())
