"""What is installed in each Python rank: failure reports, stack dumps, pdb, and the steps around MPI_Init.

`install.py` installs them, and `notes.py` is their socket to the shepherd. `frames.py` hides our frames from the
program. They may import `protocol` and `host`.
"""
