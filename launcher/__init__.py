"""Private: the user's side of a job. `options` makes a Request from the flags, and `run` runs it.

It may import mpj.daemon, warm, net, rank, core and host, and never the scheduler or the commands.
"""
