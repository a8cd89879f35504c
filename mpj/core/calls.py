"""What comes back to the caller of `mpj.run`: pieces of each rank's pickled value, and last the job's report."""

import struct

PIECE = struct.Struct("!IiI")  # the attempt, the rank, and how many bytes follow
REPORT = -1  # in place of a rank
