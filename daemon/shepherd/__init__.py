"""Private: the process that runs one job on one node, and its connections. It may import `pmi`, `plan`, `staging`."""
