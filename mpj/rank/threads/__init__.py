"""Private: a node's ranks as the threads of one process. `host.py` is the way in."""
