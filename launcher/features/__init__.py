"""Private: what a job can do beyond starting and ending ranks, on the launcher's side. `choose.py` is the way in."""
