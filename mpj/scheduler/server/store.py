"""The queue's SQLite database. `PRAGMA user_version` holds the version of its format."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from mpj.core.errors import BROKEN, UserError
from mpj.core.views import Report
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.protocol import FINAL

FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    token TEXT NOT NULL UNIQUE,
    session TEXT,  -- until it has been reaped
    ended REAL,
    job TEXT NOT NULL,
    report TEXT
);
CREATE INDEX by_end ON jobs (ended);
CREATE INDEX by_session ON jobs (session, ended) WHERE session IS NOT NULL;
-- What a detached job needs until it ends
CREATE TABLE launches (number INTEGER PRIMARY KEY, launch TEXT NOT NULL, parcels TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# The write-ahead log is kept short, so that the database needs little room on a disk that logs have filled.
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON", "wal_autocheckpoint = 100")
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)  # the last is for a missing table


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        _keep_orphaned_log(path)
        with self._as_user_error("open"):
            self._db = sqlite3.connect(path)
            if (found := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise UserError(f"{path} has format {found}, and this mpjrun knows only {FORMAT}; upgrade it", BROKEN)
            if (fault := self._db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self._damaged(fault.splitlines()[-1])
            self._db.executescript("".join(f"PRAGMA {pragma};" for pragma in _PRAGMAS))
            if not found:
                self._db.executescript(_SCHEMA)

    def add(self, jobs: Sequence[tuple[QueuedJob, str | None]], payloads: Iterable[str]) -> None:
        """Insert and number the jobs, each given with its packed StoredJob, if any, in one transaction."""
        with self._as_user_error("store the job in"), self._db:
            for job, stored_job in jobs:
                row = job.token, job.need.session or None, _json(job)
                job.number = self._db.execute("INSERT INTO jobs VALUES (NULL, ?, ?, NULL, ?, NULL)", row).lastrowid or 0
                if stored_job:
                    self._db.execute(
                        "INSERT INTO launches VALUES (?, ?, ?)", (job.number, stored_job, " ".join(payloads))
                    )

    def save(self, jobs: Iterable[QueuedJob], reports: dict[int, Report]) -> None:
        with self._as_user_error("write"), self._db:
            for job in jobs:
                report = _json(reports[job.number]) if job.number in reports else None
                row = job.since if job.state in FINAL else None, _json(job), report, job.number
                self._db.execute("UPDATE jobs SET ended = ?, job = ?, report = ? WHERE number = ?", row)
                if job.state in FINAL:
                    self._db.execute("DELETE FROM launches WHERE number = ?", (job.number,))

    def restore(self, jobs: Iterable[QueuedJob], last_number: int) -> None:
        """Insert jobs under the numbers that they have, and give out no number up to `last_number`."""
        with self._as_user_error("write"), self._db:
            for job in jobs:
                ended = job.since if job.state in FINAL else None
                row = job.number, job.token, job.need.session or None, ended, _json(job)
                self._db.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?, ?, ?, ?, NULL)", row)
            last_number = max(last_number, self.last_number())
            self._db.execute("DELETE FROM sqlite_sequence WHERE name = 'jobs'")
            self._db.execute("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", (last_number,))

    def last_number(self) -> int:
        return int(self._rows("SELECT max(seq) FROM sqlite_sequence WHERE name = 'jobs'")[0][0] or 0)

    def numbers(self) -> set[int]:
        return {number for (number,) in self._rows("SELECT number FROM jobs")}

    def active(self) -> list[QueuedJob]:
        return self._jobs("ended IS NULL ORDER BY number")

    def latest_ended(self, count: int) -> list[QueuedJob]:
        return self._jobs("ended IS NOT NULL ORDER BY ended DESC LIMIT ?", count)

    def by_number(self, number: int) -> QueuedJob | None:
        return next(iter(self._jobs("number = ?", number)), None) if 0 < number < 2**63 else None

    def by_token(self, token: str) -> QueuedJob | None:
        return next(iter(self._jobs("token = ?", token)), None)

    def unreaped(self, session: str) -> list[QueuedJob]:
        return self._jobs("session = ?", session)

    def first_unreaped(self, session: str) -> QueuedJob | None:
        """A job of the session that has not been reaped, preferring one that has ended."""
        ended = self._jobs("session = ? AND ended IS NOT NULL ORDER BY ended LIMIT 1", session)
        return next(iter(ended or self._jobs("session = ? LIMIT 1", session)), None)

    def reap(self, numbers: Iterable[int]) -> int:
        """Take the jobs out of their DRMAA session. Returns how many were still in it."""
        with self._as_user_error("write"), self._db:
            query = "UPDATE jobs SET session = NULL WHERE number = ? AND session IS NOT NULL"
            return self._db.executemany(query, [(number,) for number in numbers]).rowcount

    def launch(self, number: int) -> str | None:
        """The job's packed StoredJob. One that was restored without its database has none."""
        rows = self._rows("SELECT launch FROM launches WHERE number = ?", number)
        return rows[0][0] if rows else None

    def payloads(self) -> set[str]:
        return {digest for (row,) in self._rows("SELECT DISTINCT parcels FROM launches") for digest in row.split()}

    def report(self, number: int) -> Report | None:
        rows = self._rows("SELECT report FROM jobs WHERE number = ?", number)
        with self._as_user_error("read"):
            return msgspec.json.decode(rows[0][0], type=Report) if rows and rows[0][0] else None

    def forget(self, ended_before: float) -> None:
        with self._as_user_error("write"), self._db:
            self._db.execute("DELETE FROM jobs WHERE ended < ?", (ended_before,))

    def ended_before(self, when: float) -> set[int]:
        return {number for (number,) in self._rows("SELECT number FROM jobs WHERE ended < ?", when)}

    def _jobs(self, where: str, *values: object) -> list[QueuedJob]:
        with self._as_user_error("read"):
            return [
                msgspec.structs.replace(msgspec.json.decode(job, type=QueuedJob), number=number)
                for number, job in self._rows(f"SELECT number, job FROM jobs WHERE {where}", *values)
            ]

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._as_user_error("read"):
            return self._db.execute(query, values).fetchall()

    def _damaged(self, fault: object) -> UserError:
        return UserError(
            f"{self._path} is damaged ({fault}); nothing has been deleted. With the scheduler stopped, restore it from"
            " a backup, or move it aside with its -wal file: running jobs and logs are then found again, and waiting"
            " jobs must be submitted again",
            BROKEN,
        )

    @contextlib.contextmanager
    def _as_user_error(self, doing: str) -> Iterator[None]:
        try:
            yield
        except msgspec.DecodeError as error:
            raise self._damaged(error) from None
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGED:  # bad UTF-8 has no code
                raise self._damaged(error) from None
            where = f"{self._path} on {os.uname().nodename}"
            raise UserError(f"the scheduler cannot {doing} {where}: {error}", BROKEN) from None


def _keep_orphaned_log(path: Path) -> None:
    """Move aside the write-ahead log of a database that is empty or gone. SQLite would delete its last changes."""
    log = f"{path}-wal"
    if os.path.exists(log) and os.path.getsize(log) and not (os.path.exists(path) and os.path.getsize(path)):
        os.rename(log, f"{log}.found-{time.strftime('%Y%m%dT%H%M%S')}")


def _json(record: object) -> str:
    return msgspec.json.encode(record).decode()
