"""Make fresh memory quick to fill. Its page faults would otherwise cost more than the copy."""

from __future__ import annotations

import ctypes
import mmap
import threading

_MADV_HUGEPAGE, _MADV_POPULATE_WRITE = 14, 23  # neither changes any contents, and an old kernel just refuses them
_WORTH_A_THREAD = 64 << 20
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def prepare(buffer: memoryview | mmap.mmap) -> None:
    """Ask for huge pages, as numpy does for its arrays, and have another core fault in the second half meanwhile."""
    start = ctypes.addressof(ctypes.c_char.from_buffer(buffer))

    def advise(offset: int, advice: int) -> None:
        offset += -(start + offset) % mmap.PAGESIZE
        _madvise(start + offset, len(buffer) - offset, advice)

    advise(0, _MADV_HUGEPAGE)
    if len(buffer) >= _WORTH_A_THREAD:
        try:
            threading.Thread(target=advise, args=[len(buffer) // 2, _MADV_POPULATE_WRITE], daemon=True).start()
        except RuntimeError:  # no thread can be had
            return
