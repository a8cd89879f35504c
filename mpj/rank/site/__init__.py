"""Private: the folder that goes on PYTHONPATH when a wrapper stands between the keeper and Python."""
