"""What a user should hear when submitting a job, and not hours later when it starts."""

import contextlib
import os

from mpj.core.errors import NOT_FOUND, NOT_RUNNABLE, UserError, printable
from mpj.core.spec import JobSpec
from mpj.daemon.plan import programs
from mpj.scheduler import protocol as p
from mpj.scheduler.allocation import Need
from mpj.scheduler.connection import Address, Client, Declined, with_retries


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
    """Raises UserError if the scheduler is so old that it would ignore what the job asks for."""

    def ask(client: Client) -> list[str]:
        try:
            return client.ask(p.Advise(need.pool, need.user), p.Advice).notes
        except Declined as error:
            if needs_resources:
                old = "the scheduler is too old for --mem, --require and --exclude; upgrade it"
                raise UserError(f"{old} ({error.message})") from None
            return []

    needs_resources = need.memory or need.require or need.avoid
    return with_retries(where, ask) if need.pool or needs_resources else []


def say(notes: list[str], quiet: bool) -> None:
    with contextlib.suppress(OSError):
        for note in () if quiet else notes:
            os.write(2, f"mpjrun: warning: {printable(note)}\n".encode())
