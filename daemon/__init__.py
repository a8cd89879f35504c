"""Private: the node's side of a job."""
