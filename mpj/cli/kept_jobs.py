"""Find the records of the jobs whose files are kept, from what the user has typed after `mpjctl fetch`."""

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from mpj.cli import queued_jobs
from mpj.cli.job_handles import SCHEDULER_SECONDS
from mpj.core.errors import UserError
from mpj.daemon.staging import kept_files
from mpj.launcher.staging import kept_records
from mpj.launcher.staging.kept_records import Part, Record
from mpj.net import key, local
from mpj.scheduler import protocol as p
from mpj.scheduler.connection import Address, Client, Declined, use_credentials

_LISTED = 10
Scheduler = Callable[[], Address]


class KeptJob(NamedTuple):
    record: Record
    state: str = ""  # such as `running`, if the job has not ended
    certifier: Address | None = None  # the scheduler whose credential the nodes want

    def admit(self) -> None:
        """Have the connections that follow made with what this job's nodes want."""
        if self.certifier:
            use_credentials(self.certifier, int(self.record.label))
        else:
            key.stand_in = None


def find(word: str, scheduler: Scheduler) -> list[KeptJob]:
    """A job, or the tasks of an array. Raises UserError if nothing is known of it."""
    label, dot, record_key = word.partition(".")
    if dot and (label, record_key) in kept_records.ids():
        return _with_states(_loaded([(label, record_key)]), scheduler)
    if queued_jobs.is_queued(word) and not dot and not _kept_here(word):
        return _queued(word, scheduler)
    known = list(dict.fromkeys(label for label, _ in kept_records.ids() if word and label.startswith(word)))
    if len(known) > 1:
        raise UserError(f"say which job: {listed(known)}")
    label = known[0] if known else word
    record = (known and kept_records.load(label)) or _kept_here(label)
    if label in local.names():
        return [KeptJob(record or Record(key=label, label=label, machine=""), "running")]
    if not record:
        raise _unknown(label)
    return [KeptJob(record)]


def everything(scheduler: Scheduler) -> list[KeptJob]:
    """The jobs that have a record here, and those that have none but have left files on this machine."""
    records = _loaded(kept_records.ids())
    recorded = {part.folder for record in records for part in record.parts}
    by_job: dict[str, list[str]] = {}
    for name in kept_files.names():
        if name not in recorded:
            by_job.setdefault(name.partition(".")[0], []).append(name)
    return _with_states([*records, *(_record_of(job, names) for job, names in by_job.items())], scheduler)


def _queued(word: str, scheduler: Scheduler) -> list[KeptJob]:
    """A detached job's record is on the scheduler's machine. Without a scheduler, our own records may do."""
    wanted = queued_jobs.by_id(word)
    try:
        numbers = queued_jobs.numbers(scheduler(), wanted)
        located = {number: _locate(number, scheduler) for number in numbers}
    except UserError as error:
        if records := _recorded(wanted.ids):
            return list(map(KeptJob, records))
        raise _unknown(word, f" (the queue was asked: {error.message})") from None
    jobs = []
    for number, found in located.items():
        record = kept_records.load(str(number), found.key)
        if not record and found.record:
            record = Record.unpack(found.record, f"the scheduler's record of job {number}")
        if not (record or found.detached or len(numbers) > 1) and found.state in p.FINAL:
            raise _unknown(word, " (it was attached, so ask where its mpjrun ran)")
        jobs.append(_in_queue(record or Record(key=found.key, label=str(number), machine=""), found, scheduler))
    return jobs


def _recorded(ids: list[str]) -> list[Record]:
    """The newest record of each job or task that these ids name."""
    newest: dict[str, Record] = {}
    for record in _loaded(kept_records.ids()):
        if {record.label, record.task, record.task.partition("_")[0]}.intersection(ids):
            newest.setdefault(record.label, record)
    return list(newest.values())


def _locate(number: int, scheduler: Scheduler) -> p.Located:
    with Client(scheduler(), SCHEDULER_SECONDS) as client:
        return client.ask(p.Locate(number), p.Located)


def _in_queue(record: Record, found: p.Located, scheduler: Scheduler) -> KeptJob:
    return KeptJob(record, "" if found.state in p.FINAL else found.state, scheduler() if found.accounts else None)


def _with_states(records: list[Record], scheduler: Scheduler) -> list[KeptJob]:
    running = local.names()
    jobs = [KeptJob(record, "running" * (record.label in running)) for record in records]
    with contextlib.suppress(UserError):  # one wait for a scheduler that is down is enough
        for index, record in enumerate(records):
            with contextlib.suppress(Declined):
                found = _locate(int(record.label), scheduler) if record.label.isdecimal() else None
                if found and found.key == record.key:
                    jobs[index] = _in_queue(record, found, scheduler)
    return jobs


def _loaded(ids: list[tuple[str, str]]) -> list[Record]:
    """The records that can be read. The files of one that is damaged are listed where they are."""
    records = []
    for label, record_key in ids:
        with contextlib.suppress(UserError):
            records.append(kept_records.load(label, record_key))
    return list(filter(None, records))


def _kept_here(job_id: str) -> Record | None:
    """A record for files on this machine that have none, as those that an earlier release kept."""
    names = [name for name in kept_files.names() if name.partition(".")[0] == job_id]
    return _record_of(job_id, names) if names else None


def _record_of(job_id: str, names: list[str]) -> Record:
    machine = os.uname().nodename
    parts = []
    for name in names:
        attempt = "".join(name.split(".")[1:2])
        number = int(attempt) if attempt.isdecimal() else 0
        parts.append(Part(host=machine, folder=name, launcher="here", attempt=number, confirmed=True))
    last = max(part.attempt for part in parts)
    return Record(key=job_id, label=job_id, machine=machine, last_attempt=last, parts=parts)


def _unknown(job: str, why: str = "") -> UserError:
    labels = list(dict.fromkeys(label for label, _ in kept_records.ids()))
    others = f"; these have some: {listed(labels)}" if labels else ""
    return UserError(f"no files of job {job} are known here: it wrote none, or they have been fetched{why}{others}")


def listed(labels: list[str]) -> str:
    return ", ".join(labels[:_LISTED]) + f" and {len(labels) - _LISTED:,} more" * (len(labels) > _LISTED)
