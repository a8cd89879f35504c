"""The number of the release, and that of the protocol between a coordinator and its nodes.

Releases with one protocol work together. A field with a default, added at the end of a message, keeps the protocol,
since a peer ignores the fields that it does not know. Raise it for any other change to `messages.py`, and for a new
field that an older peer must not ignore.
"""

VERSION = "0.1.0"
PROTOCOL = 1
