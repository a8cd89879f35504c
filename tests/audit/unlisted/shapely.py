"""shapely: GEOS behind numpy's universal functions, and objects of it that outlive the program in numpy."""

import numpy as np
import shapely

from probe import rank, report

discs = shapely.buffer(shapely.points(np.arange(4.0), np.zeros(4)), 0.75 + rank)
np.kept_tree = shapely.STRtree(discs)
report(area=shapely.union_all(discs).area, near=sorted(np.kept_tree.query(shapely.Point(1, 0)).tolist()))
report(draw=shapely.points(np.random.random(2)).wkt)
