"""nvidia-ml-py: its import leaves the driver's library for a rank to load."""

import pynvml

from probe import report

report(loaded=pynvml.nvmlLib is not None)
try:
    pynvml.nvmlInit()
    report(gpus=pynvml.nvmlDeviceGetCount())
except pynvml.NVMLError as error:
    report(error=str(error))
