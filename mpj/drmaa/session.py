"""DRMAA sessions. As in the C binding, a process has one, which every Session object and thread shares."""

import contextlib
import os
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, Self

from mpj.core.job_ids import Selection
from mpj.core.version import VERSION
from mpj.drmaa import const, errors
from mpj.drmaa._contact import Contact
from mpj.drmaa._entries import Entries
from mpj.drmaa._template import JobTemplate
from mpj.scheduler import protocol as p
from mpj.scheduler.client import submission
from mpj.scheduler.connection import Client, Declined

__all__ = ["JobInfo", "JobTemplate", "Session"]

_BATCH = 4 << 20  # bytes of entries in one submission
_MAX_BULK = 100_000
_STATES = {
    "waiting": const.JobState.QUEUED_ACTIVE,
    "held": const.JobState.USER_ON_HOLD,
    "running": const.JobState.RUNNING,
    "suspended": const.JobState.USER_SUSPENDED,
    "done": const.JobState.DONE,
}
_WRONG_STATE_ERRORS = {
    "hold": errors.HoldInconsistentStateException,
    "release": errors.ReleaseInconsistentStateException,
    "suspend": errors.SuspendInconsistentStateException,
    "resume": errors.ResumeInconsistentStateException,
}
_lock = threading.Lock()
_contact: Contact | None = None


class JobInfo(NamedTuple):
    jobId: str
    hasExited: bool
    hasSignal: bool
    terminatedSignal: str
    hasCoreDump: bool
    wasAborted: bool
    exitStatus: int
    resourceUsage: dict[str, str]


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class _CurrentContact:
    def __get__(self, *_: object) -> str:
        return _contact.text if _contact else ""


class Session:
    TIMEOUT_WAIT_FOREVER, TIMEOUT_NO_WAIT = const.TIMEOUT_WAIT_FOREVER, const.TIMEOUT_NO_WAIT
    JOB_IDS_SESSION_ANY, JOB_IDS_SESSION_ALL = const.JOB_IDS_SESSION_ANY, const.JOB_IDS_SESSION_ALL

    contact = _CurrentContact()
    drmsInfo = f"mpjrun {VERSION}"
    drmaaImplementation = f"mpj.drmaa {VERSION}"
    version = Version(1, 0)

    def __init__(self, contactString: str | bytes | None = None) -> None:
        self.contactString = contactString

    def __enter__(self) -> Self:
        self.initialize(self.contactString)
        return self

    def __exit__(self, *_: object) -> None:
        self.exit()

    @staticmethod
    def initialize(contactString: str | bytes | None = None) -> None:
        global _contact
        with _lock:
            if _contact:
                raise errors.AlreadyActiveSessionException("this process has a session already")
            _contact = Contact(os.fsdecode(contactString or ""))

    @staticmethod
    def exit() -> None:
        global _contact
        with _lock:
            ending, _contact = _active(), None
        ending.close()

    @staticmethod
    def createJobTemplate() -> JobTemplate:
        _active()
        return JobTemplate()

    @staticmethod
    def deleteJobTemplate(jobTemplate: JobTemplate) -> None:
        jobTemplate.delete()

    @staticmethod
    def runJob(jobTemplate: JobTemplate) -> str:
        return _submit(jobTemplate, [None])[0]

    @staticmethod
    def runBulkJobs(jobTemplate: JobTemplate, beginIndex: int, endIndex: int, step: int) -> list[str]:
        if not 1 <= beginIndex <= endIndex or step < 1 or (endIndex - beginIndex) // step >= _MAX_BULK:
            raise errors.InvalidArgumentException(f"indexes run upward from 1 or more, to at most {_MAX_BULK:,} jobs")
        return _submit(jobTemplate, range(beginIndex, endIndex + 1, step))

    @staticmethod
    def control(jobId: str | bytes, operation: str) -> None:
        """With JOB_IDS_SESSION_ALL or an array's id, jobs whose state does not allow the operation are skipped."""
        contact = _active()
        if operation not in (*_WRONG_STATE_ERRORS, "terminate"):
            raise errors.InvalidArgumentException(f"{operation!r} is not a JobControlAction")
        verb: Any = "cancel" if operation == "terminate" else operation
        numbers = _numbers([jobId])
        if not numbers:
            return
        try:
            contact.ask(p.Control(numbers[0], verb, submission.user(), numbers[1:]))
        except Declined as error:
            if operation in _WRONG_STATE_ERRORS and not _means_all(jobId):
                raise _WRONG_STATE_ERRORS[operation](error.message) from None

    @staticmethod
    def synchronize(jobIds: Iterable[str | bytes], timeout: float = -1, dispose: bool = False) -> None:
        if numbers := _numbers(jobIds):
            _wait(numbers, timeout, reap=bool(dispose), once=False)

    @staticmethod
    def wait(jobId: str | bytes, timeout: float = -1) -> JobInfo:
        any_job = os.fsencode(str(jobId) if isinstance(jobId, int) else jobId) == const.JOB_IDS_SESSION_ANY
        return _info(_wait([] if any_job else _find([jobId]).jobs, timeout, reap=True, once=True)[0])

    @staticmethod
    def jobStatus(jobId: str | bytes) -> str:
        found = _find([jobId], summarize=True)
        job = found.array or _active().ask(p.Show(found.jobs[0]))[0]
        return _STATES.get(job.state, const.JobState.FAILED)


def _active() -> Contact:
    if not (contact := _contact):
        raise errors.NoActiveSessionException("there is no session; call initialize() first")
    return contact


def _id(job: str | bytes) -> str:
    """The id of a job, an array or a task."""
    text = os.fsdecode(job) if isinstance(job, bytes) else str(job)
    with contextlib.suppress(ValueError):
        if not Selection.parse(text).is_range:
            return text
    raise errors.InvalidJobException(f"{text!r} is not a job's id")


def _find(jobs: Iterable[str | bytes], summarize: bool = False) -> p.Found:
    contact = _active()
    question = p.Find(list(map(_id, jobs)), summarize=summarize)
    return contact.call(lambda client: client.ask(question, p.Found))


def _means_all(job: str | bytes) -> bool:
    return job in (const.JOB_IDS_SESSION_ALL, const.JOB_IDS_SESSION_ALL.decode())


def _numbers(jobs: Iterable[str | bytes]) -> list[int]:
    contact, given = _active(), list(jobs)
    numbers = _find(job for job in given if not _means_all(job)).jobs
    if any(map(_means_all, given)):
        numbers += [int(each.id) for each in contact.ask(p.List(session=contact.session))]
    return numbers


def _submit(template: JobTemplate, indexes: Iterable[int | None]) -> list[str]:
    contact = _active()
    entries, ids = Entries(template, contact.session), []
    batches: list[list[p.Entry]] = [[]]
    for entry in map(entries.entry, indexes):
        if (len(batches[-1]) + 1) * len(entry.stored_job) > _BATCH and batches[-1]:
            batches.append([])
        batches[-1].append(entry)
    for batch in batches:
        ids += [job.id for job in contact.call(partial(Client.submit, entries=batch, payloads=entries.payloads))]
    return ids


def _wait(numbers: list[int], timeout: float, reap: bool, once: bool) -> list[p.QueuedJobView]:
    contact = _active()
    if not (ended := contact.ask(p.Wait(numbers, None if timeout < 0 else timeout, contact.session, reap, once))):
        raise errors.ExitTimeoutException(f"no end within {timeout:g} s")
    return ended


def _info(job: p.QueuedJobView) -> JobInfo:
    ranks, status = job.report.ranks if job.report else [], job.status or 0
    ran = [rank for rank in ranks if rank.status is not None]
    if job.report and job.report.failed_rank is not None:
        ran = [rank for rank in [ranks[job.report.failed_rank]] if rank.started]
        signalled = [rank for rank in ran if rank.signal and rank.status == status]
    else:
        signalled = [rank for rank in ran if rank.signal]
    usage = {"submission_time": job.submitted, "start_time": job.started or 0, "end_time": job.ended or 0}
    usage |= {"wallclock": job.report.wall_seconds if job.report else 0, "cpu": sum(rank.cpu_seconds for rank in ranks)}
    usage |= {
        "ru_wallclock": usage["wallclock"],
        "ru_maxrss": max((rank.peak_memory >> 10 for rank in ranks), default=0),
    }
    exited = bool(ran) and not signalled
    return JobInfo(
        jobId=job.id,
        hasExited=exited,
        hasSignal=bool(signalled),
        terminatedSignal=signalled[0].signal or "" if signalled else "",
        hasCoreDump=any(rank.core_dumped for rank in signalled),
        wasAborted=not ran and bool(job.report or not job.started),
        exitStatus=status,
        resourceUsage={name: f"{value:.4f}" for name, value in (usage | {"exit_status": status}).items()},
    )
