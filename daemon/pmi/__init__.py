"""Private: the PMI-1 and PMIx servers through which ranks find each other. It may import `plan`, not `shepherd`."""
