"""The `mpjctl` command."""

import contextlib
import json
import os
import signal
from collections.abc import Callable
from typing import Any

import click

from mpj.cli import click_support, job_handles
from mpj.cli.job_handles import LocalJob
from mpj.cli.queued_jobs import QueuedJob
from mpj.core.errors import UserError, printable
from mpj.core.ranges import counted
from mpj.core.version import VERSION
from mpj.launcher.options import values
from mpj.net import local
from mpj.scheduler import protocol as p
from mpj.scheduler.client import submission
from mpj.scheduler.connection import Address, Client

_HISTORY = 10_000


def main(words: list[str]) -> int:
    return click_support.run(mpjctl, "mpjctl", words)


def _scheduler() -> Address:
    return submission.address(click.get_current_context().meta.get("scheduler"))


def _queued(ended: int = 0) -> list[p.QueuedJobView]:
    """None, and no complaint, if nobody has named a scheduler and there is none here."""
    named = click.get_current_context().meta.get("scheduler") or os.environ.get("MPJ_SCHEDULER")
    with (
        contextlib.suppress(*() if named and not submission.manager(named) else (UserError,)),
        Client(_scheduler()) as client,
    ):
        return client.ask(p.List(ended), p.Jobs).jobs
    return []


def _find(wanted: str | None) -> LocalJob | QueuedJob:
    """The queue's ids are numbers, and the others start with a letter."""
    if wanted and wanted.isascii() and wanted.isdigit():
        return QueuedJob(_scheduler(), int(wanted[:20]))
    names = [name for name in local.names() if name.startswith(wanted or "")]
    if not wanted:
        own = [job for job in _queued() if job.user == submission.user()]
        names += [job.id for job in own if job.nodes] or ([] if names else [job.id for job in own])
    if len(names) > 1:
        raise UserError(f"say which job: {', '.join(names[:10])}; `mpjctl jobs` lists them")
    if not names:
        raise UserError(
            f"there is no running job {wanted}; `mpjctl jobs` lists them" if wanted else "no job is running"
        )
    return _find(names[0]) if names[0].isdigit() else LocalJob(names[0])


def _remember(context: click.Context, _: click.Parameter, text: str | None) -> None:
    if text:
        context.meta["scheduler"] = text


_where = click.option(
    "--scheduler",
    metavar="HOST[:PORT]",
    expose_value=False,
    callback=_remember,
    help="Default: MPJ_SCHEDULER, or here.",
)
_job = click.argument(
    "job",
    required=False,
    shell_complete=lambda _, __, start: [name for name in local.names() if name.startswith(start)],
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group(context_settings=click_support.SETTINGS)
@click.version_option(VERSION, message="mpjctl %(version)s")
@_where
def mpjctl() -> None:
    """See and steer jobs. JOB is an id or the start of one, and may be left out if you have only one running."""


def _command(name: str | None = None, **settings: Any) -> Callable[[Callable[..., object]], click.Command]:
    return lambda function: _where(mpjctl.command(name, **settings)(function))


@_command()
@_json
@click.option("--all", "-a", "everything", is_flag=True, help="Add the queue's jobs that have ended.")
def jobs(as_json: bool, everything: bool) -> None:
    """List your jobs on this machine, and the queue's."""
    own, queued = list(job_handles.running().values()), _queued(_HISTORY * everything)
    if as_json:
        click_support.print_json([*own, *queued])
    else:
        from mpj.cli import listings

        listings.jobs(own, queued)


@_command()
@_job
@_json
def show(job: str | None, as_json: bool) -> None:
    """Describe a job and its ranks."""
    found = _find(job)
    if as_json:
        click_support.print_json(found.record() if isinstance(found, QueuedJob) else found.view())
        return
    from mpj.cli import listings, top

    if isinstance(found, QueuedJob):
        listings.record(found.record())
    else:
        top.watch(found.view, 1, once=True)


@_command()
@_job
@_json
def stacks(job: str | None, as_json: bool) -> None:
    """Show where every rank is. The job goes on."""
    from mpj.launcher.job.stack_table import rows, table

    view = _find(job).view(with_stacks=True)
    if as_json:
        click_support.print_json(view)
    else:
        print(printable(f"job {view.id}: {view.command}"), table(rows(view.ranks)), sep="\n", end="")


@_command("top")
@_job
@_json
@click.option("--once", is_flag=True, help="Print one table, as it does into a pipe.")
@click.option("--interval", default="1", metavar="S", callback=click_support.parsed(values.seconds), help="Default: 1.")
def top_(job: str | None, as_json: bool, once: bool, interval: float) -> None:
    """Watch each rank's state, CPU, memory and comment."""
    from mpj.cli import top

    found = _find(job)
    if as_json:
        click_support.print_json(found.view())
    else:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # so that the cursor is shown again
        top.watch(found.view, max(interval, 0.1), once)


@_command()
@_job
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
def logs(job: str | None, follow: bool) -> None:
    """Print a detached job's output."""
    if not isinstance(found := _find(job), QueuedJob):
        raise UserError(f"job {found.name} is attached, so its output goes to the mpjrun that started it")
    found.print_log(follow)


@_command()
@_job
def wait(job: str | None) -> int:
    """Wait for a job's end, and exit with its status."""
    return _find(job).wait()


@_command()
@_json
@click.option("--stop", is_flag=True, help="End the servers and their templates. Running jobs go on.")
def warm(as_json: bool, stop: bool) -> None:
    """List what `mpjrun --warm` keeps on this machine."""
    from mpj.warm import admin

    found = admin.survey()
    if stop:
        admin.stop(found)
    if as_json:
        print(json.dumps(found, indent=2))  # a path may not be UTF-8, which msgspec would refuse
    elif stop:
        print(f"stopped {counted(len(found), 'warm server')}")
    else:
        from mpj.cli import listings

        listings.warm(found)


def _steer(jobs: tuple[str, ...]) -> int:
    """One job that cannot be steered does not keep the order from the others."""
    status = 0
    for job in jobs or [None]:
        try:
            _find(job).steer(click.get_current_context().info_name or "")
        except UserError as error:
            click.echo(f"mpjctl: {error.message}", err=True)
            status = error.status
    return status


def _survey(as_json: bool) -> None:
    from mpj.cli import listings

    with Client(_scheduler()) as client:
        cluster = client.ask(p.Survey(), p.Cluster)
    part = click.get_current_context().info_name or ""
    if as_json:
        click_support.print_json(getattr(cluster, part))
        if cluster.config_error and part == "pools":
            click.echo(f"mpjctl: the old settings stay in force: {cluster.config_error}", err=True)
    else:
        getattr(listings, part)(cluster)


for _verb, _summary in {
    "cancel": "End jobs, or take them out of the queue.",
    "hold": "Keep waiting jobs from starting.",
    "release": "Let held jobs start.",
    "suspend": "Stop jobs' ranks, which keep their memory and CPUs.",
    "resume": "Let suspended jobs go on.",
}.items():
    click.argument("jobs", nargs=-1, metavar="[JOB]...")(_command(_verb, help=_summary)(_steer))
_json(_command("nodes", help="List the queue's nodes.")(_survey))
_json(_command("pools", help="List the queue's groups and pools, with their usage and shares.")(_survey))
