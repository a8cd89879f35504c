"""Private: the scheduler's process; start at `service.py`. It may import `policy`, but not `client` or `page`."""
