"""Private: the ranks' output and input on the user's side. It may import `transport`, `staging` and `request`."""
