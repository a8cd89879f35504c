"""Private: submit a job, and run it once it has nodes. It may import `allocators`, but not `server` or `page`."""
