"""Private: what runs under the user's interpreter, where mpjrun need not be installed.

`boot.py` starts a keeper or template (`forkserver/`), a single rank (`entry.py`) or ranks as threads (`threads/`).
`sharing/` makes imports before the fork, and `hooks/` and `protocol.py` connect a rank to its shepherd.

These modules work on Python 3.8 and are loaded as `_mpj.rank`. They import each other and `host` (relatively), and
little of the standard library: each import delays the job, and could hide a user's module of the same name. That is why
each defines its own TYPE_CHECKING and does not import `typing`.
"""
