"""Private: the data types, messages and parsers that all parts share. It does no I/O, and may import mpj.host."""
