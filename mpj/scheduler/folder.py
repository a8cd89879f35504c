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
"""

import fcntl
import hashlib
import os
from pathlib import Path

import platformdirs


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


def try_lock(path: Path) -> int | None:
    """Take an exclusive flock, and return its descriptor, or None if another process has it."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd
