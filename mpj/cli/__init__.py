"""Private: the commands. They parse, call and print."""
