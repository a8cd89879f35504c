"""uncompresspy: a stream in the format of compress(1)."""

import io

import uncompresspy

from probe import report

with uncompresspy.open(io.BytesIO(b"\x1f\x9d\x90a\x00")) as file:
    report(text=file.read())
