"""Private: the shared queue, and asking it or another resource manager for nodes."""
