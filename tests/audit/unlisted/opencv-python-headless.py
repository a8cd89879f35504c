"""OpenCV: its import changes sys.path and the variables, and it has threads and a generator."""

import os
import sys

from mpi4py import MPI
import cv2
import numpy as np

from probe import report

CHANGES = [{"env": {"OPENCV_FOR_THREADS_NUM": "3"}}]

image = np.arange(256, dtype=np.uint8).reshape(16, 16)
cv2.imwrite(f"blurred{MPI.COMM_WORLD.rank}.png", cv2.GaussianBlur(image, (3, 3), 0))
report(draw=cv2.randu(np.zeros(3), 0, 1).tolist(), threads=cv2.getNumThreads())
report(path=sys.path, libraries=os.environ.get("LD_LIBRARY_PATH"))
