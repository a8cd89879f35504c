"""Private: the folder that goes on PYTHONPATH when a wrapper script starts Python. It loads only `hooks`."""
