"""Private: the commands, which parse, call and print, and the main module of a warm server.

`start.py` has the entry points. This package may import any other but `pytest_plugin`, and none imports it.
"""
