"""What the scheduler answers to its clients; start at `handlers.py`."""
