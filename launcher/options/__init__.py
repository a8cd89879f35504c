"""Private: turns a command line into a Request, for the command, `mpj.run` and DRMAA alike.

`command_line` parses it into `Options`, `placement` puts the ranks on hosts, and `to_request` builds the Request.
Which launcher mpjrun stands in for is known only here. It may import any part of the launcher except `run`.
"""
