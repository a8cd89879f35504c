"""Private: the batch queue, and asking it or another resource manager for nodes.

This level has what both sides share. It may import the launcher and all below that, but not `api`, `drmaa` or `cli`.
"""
