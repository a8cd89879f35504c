"""The scheduler's folder: its database, shipped code, and a folder for each job that has started.

queue.db
drains.json                 the nodes that are drained
last-number                 the highest job number that has been given out
lost                        made when the database is found to have lost jobs; code older than it is kept
code/DIGEST
jobs/NUMBER/record          a copy of the database's; an attached job has only this, and only until it ends
jobs/NUMBER/lock            held by the job's coordinator
jobs/NUMBER/started-GRANT   made once, so that no grant is used twice
jobs/NUMBER/report-GRANT    written atomically when the job has ended
jobs/NUMBER/log
jobs/NUMBER/cut             made if the disk had no room for the end of the log

Under --accounts, the last five are in jobs/NUMBER/own, which belongs to the job's user, and code is in code/UID.
"""

import errno
import fcntl
import hashlib
import os
import stat
from pathlib import Path

import platformdirs

USERS_OWN = r"/jobs/\d+/own"  # under --accounts, the only folders in it that are not root's


class Folder:
    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or platformdirs.user_state_path("mpj") / "queue").absolute()
        self.database = self.path / "queue.db"
        self.drains = self.path / "drains.json"
        self.last_number = self.path / "last-number"
        self.loss_mark = self.path / "lost"
        self.code = self.path / "code"
        self.jobs = self.path / "jobs"
        self.socket_name = f"/{hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]}"

    def of_job(self, number: int) -> Path:
        return self.jobs / str(number)

    def of_coordinator(self, number: int, uid: int | None) -> Path:
        return self.of_job(number) if uid is None else self.of_job(number) / "own"

    def code_of(self, uid: int | None) -> Path:
        return self.code if uid is None else self.code / str(uid)


def open_plain(path: str | Path, flags: int) -> int:
    """An opener for a file whose folder may be another user's: it cannot be led to anybody else's file, or held up."""
    if (owner := os.stat(os.path.dirname(path)).st_uid) == os.geteuid():
        return os.open(path, flags, 0o600)
    status = os.fstat(fd := os.open(path, flags & ~os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK))
    if status.st_uid != owner or not stat.S_ISREG(status.st_mode):
        os.close(fd)
        raise PermissionError(errno.EACCES, "not a plain file of the job's user", str(path))
    return fd


def try_lock(path: Path) -> int | None:
    """Take an exclusive flock, and return its descriptor, or None if another process has it."""
    fd = open_plain(path, os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd
