"""Private: the node's side of a job. `service` is the daemon, and `shepherd` runs one job on one node.

It may import mpj.warm, net, rank, core and host, and never the launcher or the scheduler.
"""
