"""loguru: the clock that starts at its import, its level from a variable, and a log that a thread writes."""

import os
import time

import numpy as np
from loguru import logger

from probe import rank, report

CHANGES = [{"env": {"LOGURU_LEVEL": "WARNING"}}]


def age_of_process():
    with open("/proc/self/stat") as file:
        ticks = int(file.read().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


records = []
logger.remove()
logger.add(lambda message: records.append(message.record))
logger.add(f"steps{rank}.log", format="{level} {name} {message}", enqueue=True)
logger.info("started")
logger.warning("the total is {}", np.arange(5).sum())
last = records[-1]
report(count=len(records), own_pid=last["process"].id == os.getpid(), process=last["process"].name)
report(thread=last["thread"].name, clock_started_in_this_process=last["elapsed"].total_seconds() <= age_of_process())
