"""psutil: the process that it takes for its own, and the samples that its first measurement starts from."""

import os

import psutil

from probe import report

own = psutil.Process()
report(is_own=own.pid == os.getpid(), cpus=own.cpu_affinity(), count=psutil.cpu_count())
[sample] = psutil._last_cpu_times.values()
with open("/proc/self/stat") as file:
    began = int(file.read().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
with open("/proc/uptime") as file:
    age = float(file.read().split()[0]) - began
since_sample = (sum(psutil.cpu_times()) - sum(sample)) / psutil.cpu_count()
report(sample_is_own=since_sample < age + 0.1)
