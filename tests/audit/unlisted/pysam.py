"""pysam: writers with buffers in C that are left open, one of them stored in numpy."""

import numpy as np
from mpi4py import MPI
import pysam

from probe import report


def write_reads(name):
    header = {"HD": {"VN": "1.6"}, "SQ": [{"SN": "chr1", "LN": 1000}]}
    file = pysam.AlignmentFile(f"{name}{MPI.COMM_WORLD.rank}.bam", "wb", header=header)
    for position in range(20):
        read = pysam.AlignedSegment(file.header)
        read.query_name = f"read{position}"
        read.query_sequence = "ACGT"
        read.reference_id = 0
        read.reference_start = position
        file.write(read)
    return file


own = write_reads("own")
np.kept_writer = write_reads("kept")
report(references=own.references, verbosity=pysam.get_verbosity())
