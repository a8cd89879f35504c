"""The documented size limits. Input past one is refused at once, with a message that names it."""

MAX_FILE = 64 << 20
MAX_RANKS = 1_000_000
MAX_TASKS = 100_000  # of an array
MAX_CODE = 2 << 30
MAX_FRAME = 16 << 20
