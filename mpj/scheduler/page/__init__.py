"""Private: the scheduler's status page and its templates. It may import the rest of `mpj.scheduler`."""
