"""gsd: trajectories that are left open, one of them stored in mpi4py."""

import mpi4py
import numpy as np
import gsd.fl

from probe import rank, report


def write_frames(name):
    file = gsd.fl.open(f"{name}{rank}.gsd", "w", application="probe", schema="points", schema_version=[1, 0])
    for step in range(5):
        file.write_chunk("position", np.full((4, 3), step, dtype=np.float32))
        file.end_frame()
    return file


own = write_frames("own")
mpi4py.kept_writer = write_frames("kept")
report(frames=own.nframes)
