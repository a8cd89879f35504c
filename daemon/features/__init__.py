"""Private: what a job can do beyond starting and ending ranks, on a node. `choose.py` is the way in."""
