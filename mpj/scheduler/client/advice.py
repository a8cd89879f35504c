"""What a user should hear when submitting a job, and not hours later when it starts."""

import contextlib
import os

from mpj.core.errors import NOT_FOUND, NOT_RUNNABLE, UserError, printable
from mpj.core.spec import JobSpec
from mpj.daemon.plan import programs
from mpj.scheduler import protocol as p
from mpj.scheduler.allocation import Need
from mpj.scheduler.connection import Address, with_retries


def on_programs(spec: JobSpec) -> list[str]:
    """The programs that could not run here. That is no error: the nodes may have them, or another job make them."""
    problems = []
    for section in () if spec.batch else spec.sections:  # --batch has made its own check
        comes_with_the_job = spec.call or section.wheel or (spec.install and not section.argv[0].endswith(".py"))
        if os.path.isdir(section.wdir) and not comes_with_the_job:
            try:
                programs.resolve(spec, section, None)
            except UserError as error:
                if error.status in (NOT_FOUND, NOT_RUNNABLE):
                    problems.append(f"on this machine, {error.message}; if its nodes agree, the job will fail")
    return list(dict.fromkeys(problems))


def from_scheduler(where: Address, need: Need) -> list[str]:
    """What the scheduler has to say about the job's pool."""
    if not need.pool:
        return []
    return with_retries(where, lambda client: client.ask(p.Advise(need.pool, need.user), p.Advice).notes)


def say(notes: list[str], quiet: bool) -> None:
    with contextlib.suppress(OSError):
        for note in () if quiet else notes:
            os.write(2, f"mpjrun: warning: {printable(note)}\n".encode())
