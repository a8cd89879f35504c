"""Private: a running job's engine and coordinator. It may import `stdio`, `transport`, `staging` and `request`."""
