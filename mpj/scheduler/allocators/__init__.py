"""Private: an `Allocator` for our scheduler, Slurm and DRMAA. Of the scheduler, it may import only the top level."""
