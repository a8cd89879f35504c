"""From the flags for size, hosts and binding to each rank's host and CPUs."""
