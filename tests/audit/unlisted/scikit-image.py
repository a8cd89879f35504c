"""scikit-image: submodules that load lazily over a shared scipy, and noise."""

import numpy as np
import scipy.ndimage
from skimage import filters, measure, util

from probe import report

image = np.zeros((16, 16))
image[2:5, 2:5] = image[9:13, 9:13] = 1
report(regions=int(measure.label(image).max()), scipy_regions=scipy.ndimage.label(image)[1])
report(edges=float(filters.sobel(image).sum()), draw=float(util.random_noise(image).sum()))
