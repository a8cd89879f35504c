"""Private: the code that comes with a job, its environment, and the files that ranks write among it."""
