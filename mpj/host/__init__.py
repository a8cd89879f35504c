"""Linux calls, local IPC and process clean-up, which every other part of mpjrun may use.

This is the lowest layer. It imports only the standard library, and keeps to the rules of `mpj.rank`, which loads it.
"""
