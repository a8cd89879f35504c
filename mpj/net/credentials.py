"""What a user's credential says under `--accounts`. It is a short-lived X.509 certificate, from `authority.py`."""

import os
from pathlib import Path

from msgspec import Struct

from mpj.core.errors import UserError
from mpj.core.spec import Share


class Permit(Struct, frozen=True, kw_only=True):
    user: str
    uid: int
    kept_prefix: str  # how the names of the job's kept folders begin; they may be fetched
    job_id: str = ""  # the one job that may be started, if any
    shares: dict[str, list[Share]] = {}  # by the daemon's identity, which is new each time that it starts
    seconds: float | None = None  # after which the daemon ends the job


def check_root(*trusted: str | Path) -> None:
    """Raises UserError unless we are root, and nobody else can change these files, or owns a folder above them."""
    if os.geteuid():
        raise UserError("--accounts needs root, to run each job as its user; without it, jobs run as you")
    for path in (Path(each).resolve() for each in trusted):
        for part in filter(Path.exists, [path, *path.parents]):
            status = part.stat()
            if status.st_uid or (part == path and status.st_mode & (0o022 if status.st_gid else 0o002)):
                raise UserError(f"--accounts trusts {path}, so {part} must be root's, and not writable by others")
