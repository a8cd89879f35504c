"""Private: thread mode, in which a node's ranks are the threads of one process. `main.py` is the way in.

The other modules give each rank its own copy of what a process has only one of, and `mpi/` carries their messages. It
may import `sharing`, `entry`, `hooks`, `protocol` and `host`, but not `forkserver`.
"""
