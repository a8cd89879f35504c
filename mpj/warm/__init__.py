"""Private: the fork server that daemons, the scheduler, `mpj.run` and `mpjrun --warm` share, and its thin client.

It may import mpj.net, core, rank and host. What a job does is passed in by the server's owner.
"""
