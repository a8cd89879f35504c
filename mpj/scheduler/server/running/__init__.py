"""What the scheduler watches while jobs run: their leases, their nodes, and the coordinators of detached jobs."""
