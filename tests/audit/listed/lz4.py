"""lz4: a compressed file that is left open."""

import lz4.block
import lz4.frame

from probe import rank, report

report(block=lz4.block.compress(b"ab" * 100))
file = lz4.frame.open(f"{rank}.lz4", "wb")
file.write(b"ab" * 100)
