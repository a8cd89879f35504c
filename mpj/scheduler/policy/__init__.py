"""Private: scheduling decisions, with no I/O. Of the scheduler, it may import only the top-level modules."""
