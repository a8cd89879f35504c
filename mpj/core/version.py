"""The release number. A launcher and its nodes must have the same one."""

VERSION = "0.1.0"
