"""Private: the code behind `mpj.__all__`. It may import the scheduler and all below, but not `cli` or `drmaa`."""
