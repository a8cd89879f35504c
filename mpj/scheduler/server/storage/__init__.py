"""The queue's database: its formats, the reads and writes, and recovery from its loss."""
