"""Private: the process that runs one job on one node: its engine and connections. It may import `pmi` and `plan`."""
