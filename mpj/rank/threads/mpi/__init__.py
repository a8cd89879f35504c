"""Private: mpi4py's communicators, requests, groups and operations for ranks that are threads.

Messages are matched here. Datatypes, statuses, constants and arithmetic stay the library's.
"""
