"""Private: the coordinator of a running job. It may import `stdio`, `transport`, `staging` and `request`."""
