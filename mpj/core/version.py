"""The number of the release, and that of the protocol between a coordinator and its nodes.

A job needs one protocol on all of its nodes, since a node would ignore the settings that it does not know. Raise the
number in each release that changes `messages.py` or `spec.py`. `net/frames.py` lists the messages that never change.
"""

VERSION = "0.1.0"
PROTOCOL = 2
