"""Private: the table of mpjrun's flags, the parsers of their values, and the scanner that splits a command line.

It may import mpj.core. The thin client loads `scanner`, `table`, `flag` and `peer_flags`, so those import at run time
only what Python has already loaded.
"""
