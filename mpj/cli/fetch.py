"""`mpjctl fetch`: find the record of an ended job's kept files, and fetch them."""

import glob
import os
from collections.abc import Callable

from mpj.cli.job_handles import SCHEDULER_SECONDS
from mpj.core.errors import BROKEN, UserError
from mpj.daemon.staging import kept_files
from mpj.launcher.job import fetcher
from mpj.launcher.staging import arrival, kept_records
from mpj.launcher.staging.kept_records import Part, Record
from mpj.net import local
from mpj.scheduler import protocol as p
from mpj.scheduler.connection import Address, Client, use_credentials

_LISTED = 10


def run(job: str, folder: str, scheduler: Callable[[], Address]) -> None:
    is_number = job.isascii() and job.isdigit()
    record = _of_queued_job(str(int(job[:20])), scheduler) if is_number else _by_id(job)
    target = arrival.prepare(folder)
    if failure := fetcher.fetch_later(record, target, "mpjctl"):
        raise UserError(failure, BROKEN)


def _by_id(start: str) -> Record:
    known = [label for label in kept_records.labels() if start and label.startswith(start)]
    if len(known) > 1:
        raise UserError(f"say which job: {_listed(known)}")
    label = known[0] if known else start
    if label in local.names():
        raise UserError(f"job {label} is still running; `mpjctl wait {label}` waits for its end")
    if record := (known and kept_records.load(label)) or _kept_here(label):
        return record
    raise _unknown(label)


def _of_queued_job(number: str, scheduler: Callable[[], Address]) -> Record:
    """A detached job's record is on the scheduler's machine. Without a scheduler, our own records may do."""
    try:
        with Client(scheduler(), SCHEDULER_SECONDS) as client:
            found = client.ask(p.Locate(int(number)), p.Located)
    except UserError as error:
        if record := kept_records.load(number) or _kept_here(number):
            return record
        raise _unknown(number, f" (the queue was asked: {error.message})") from None
    if found.state not in p.FINAL:
        raise UserError(f"job {number} is still {found.state}; `mpjctl wait {number}` waits for its end")
    if found.accounts:
        use_credentials(scheduler(), int(number))
    record = kept_records.load(number, found.key)
    if not record and found.record:
        record = Record.unpack(found.record, f"the scheduler's record of job {number}")
    if not (record or found.detached):
        raise _unknown(number, " (it was attached, so ask where its mpjrun ran)")
    return record or Record(key=found.key, label=number, machine="")


def _kept_here(job_id: str) -> Record | None:
    """A record for files on this machine that have none, as those that an earlier release kept."""
    names = [job_id] if kept_files.find(job_id) else []
    for place in kept_files.places(job_id) if job_id.replace("-", "").isalnum() else ():
        names += sorted(job_id + path.removeprefix(str(place)) for path in glob.glob(f"{glob.escape(str(place))}.*"))
    machine = os.uname().nodename
    parts = [Part(host=machine, folder=name, launcher="here", confirmed=True) for name in names]
    return Record(key=job_id, label=job_id, machine=machine, parts=parts) if parts else None


def _unknown(job: str, why: str = "") -> UserError:
    others = f"; these have some: {_listed(labels)}" if (labels := kept_records.labels()) else ""
    return UserError(f"no files of job {job} are known here: it wrote none, or they have been fetched{why}{others}")


def _listed(labels: list[str]) -> str:
    return ", ".join(labels[:_LISTED]) + f" and {len(labels) - _LISTED:,} more" * (len(labels) > _LISTED)
