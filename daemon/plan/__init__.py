"""Private: works out each local rank's command, variables and CPUs. Of the daemon it may import only `staging`."""
