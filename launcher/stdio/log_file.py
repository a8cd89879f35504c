"""A detached job's log, which is bounded so that one job cannot fill the disk that the whole queue shares.

Output that does not fit is left out, and the job goes on. Its last part is held in memory and written when the job
ends or the disk has room again, since that is where a traceback and the verdict are.
"""

import contextlib
import os
import threading
from typing import TYPE_CHECKING

from mpj.core.errors import reason

if TYPE_CHECKING:  # every launch imports this module, and pathlib takes 4 ms
    from pathlib import Path

_TAIL = 64 << 10  # also the size up to which a log may use the reserve
_MAX_RESERVE = 256 << 20  # of the disk, for the queue's database and for other jobs
_ROOM_TO_RESUME = 1 << 20


class LogFile:
    def __init__(self, folder: "Path", limit: int) -> None:
        """Append to `log` in the job's folder. The file `cut` is made there if the log's end cannot be written."""
        self.fds = {1, 2}  # the standard streams that go to it
        self._fd = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._limit = limit
        self._folder = folder
        self._lock = threading.Lock()  # standard output and error may each have a thread
        self._cut = ""  # why output is being left out
        self._tail = bytearray()
        self._left_out = 0

    def write(self, data: bytes | bytearray) -> None:
        with self._lock:
            if self._cut and self._room()[0] > len(data) + _ROOM_TO_RESUME:
                self._write_tail()
            if not self._cut:
                room, why = self._room()
                if data := data[self._append(data[:room]) :]:
                    self._cut = self._cut or why
                    self._note(f"the log is cut here, because {self._cut}; the job goes on")
            self._tail += data
            self._left_out += max(len(self._tail) - _TAIL, 0)
            del self._tail[:-_TAIL]

    def finish(self) -> None:
        with self._lock:
            if self._cut:
                self._write_tail()
            if self._cut:
                with contextlib.suppress(OSError):
                    (self._folder / "cut").touch()

    def close(self) -> None:
        """Call it only when nothing more is being written."""
        os.close(self._fd)

    def _room(self) -> tuple[int, str]:
        """How many more bytes the log may take, and what sets that bound."""
        room, why = self._limit, f"it has reached the scheduler's max_log_mb of {self._limit / 2**20:g}"
        with contextlib.suppress(OSError):  # the write will fail too, and tell why
            size, disk = os.fstat(self._fd).st_size, os.fstatvfs(self._fd)
            room -= size
            spare = disk.f_bavail * disk.f_frsize - min(disk.f_blocks * disk.f_frsize // 4, _MAX_RESERVE)
            if disk.f_blocks and (spare := max(spare, _TAIL - size)) < room:
                room, why = spare, f"the disk of {self._folder} on {os.uname().nodename} is nearly full"
        return max(room, 0), why

    def _write_tail(self) -> None:
        if self._note(f"the log goes on here; {self._left_out:,} bytes were left out"):
            self._left_out = 0
            del self._tail[: self._append(self._tail)]
            self._cut = self._cut if self._tail else ""

    def _note(self, text: str) -> bool:
        line = os.fsencode(f"\nmpjrun: {text}\n")
        return self._append(line) == len(line)

    def _append(self, data: bytes | bytearray) -> int:
        """Write as much as the disk takes, and return how much that is."""
        count = 0
        try:
            while count < len(data):
                count += os.write(self._fd, data[count:])
        except OSError as error:
            self._cut = f"{self._folder} on {os.uname().nodename} took no more ({reason(error)})"
        return count


current: LogFile | None = None  # set in a detached job's coordinator
