"""Private: turns mpjrun's flags into a Request, for the command, `mpj.run` and DRMAA alike.

It may import any part of the launcher except `run`.
"""
