"""Private: the user's side of a job: reach the nodes, drive the job, show output, give the verdict."""
