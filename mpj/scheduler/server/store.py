"""The queue's SQLite database. `PRAGMA user_version` holds the version of its format."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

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


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._as_user_error("open"):
            self._db = sqlite3.connect(path)
            if (found := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise UserError(f"{path} has format {found}, and this mpjrun knows only {FORMAT}; upgrade it", BROKEN)
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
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

    def launch(self, number: int) -> str:
        return str(self._db.execute("SELECT launch FROM launches WHERE number = ?", (number,)).fetchone()[0])

    def payloads(self) -> set[str]:
        return {
            digest for (row,) in self._db.execute("SELECT DISTINCT parcels FROM launches") for digest in row.split()
        }

    def report(self, number: int) -> Report | None:
        row = self._db.execute("SELECT report FROM jobs WHERE number = ?", (number,)).fetchone()
        return msgspec.json.decode(row[0], type=Report) if row and row[0] else None

    def forget(self, ended_before: float) -> None:
        with self._as_user_error("write"), self._db:
            self._db.execute("DELETE FROM jobs WHERE ended < ?", (ended_before,))

    def ended_since(self, when: float) -> set[int]:
        return {number for (number,) in self._db.execute("SELECT number FROM jobs WHERE ended >= ?", (when,))}

    def _jobs(self, where: str, *values: object) -> list[QueuedJob]:
        with self._as_user_error("read"):
            rows = self._db.execute(f"SELECT number, job FROM jobs WHERE {where}", values).fetchall()
        return [
            msgspec.structs.replace(msgspec.json.decode(job, type=QueuedJob), number=number) for number, job in rows
        ]

    @contextlib.contextmanager
    def _as_user_error(self, doing: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise UserError(f"the scheduler cannot {doing} {self._path}: {error}", BROKEN) from None


def _json(record: object) -> str:
    return msgspec.json.encode(record).decode()
