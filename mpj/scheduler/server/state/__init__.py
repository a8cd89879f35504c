"""The queue's state machine, in `queue.py`, and the parts of its state."""
