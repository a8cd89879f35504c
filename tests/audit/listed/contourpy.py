"""contourpy: a contour, from the algorithm that has threads."""

import contourpy

from probe import report

generator = contourpy.contour_generator(z=[[0, 1], [1, 2]], name="threaded")
report(lines=[line.tolist() for line in generator.lines(0.5)], most=contourpy.max_threads())
