"""The `mpjctl` command: list, inspect and control jobs, both this machine's and the queue's."""

import json
import os
import signal
from collections.abc import Callable
from typing import Any

import click

from mpj.cli import click_support, job_handles
from mpj.cli.job_handles import LocalJobHandle, QueuedJobHandle
from mpj.core import hosts as host_lists
from mpj.core.errors import UserError, printable
from mpj.core.ranges import counted, named
from mpj.core.version import VERSION
from mpj.launcher.job import stack_table
from mpj.launcher.options import values
from mpj.net import local
from mpj.scheduler import protocol as p
from mpj.scheduler.client import submission
from mpj.scheduler.connection import Address, Client, Declined, Silent, Unreachable
from mpj.warm import admin

_WHOLE_HISTORY = 2**62
_LIST_SECONDS, _HISTORY_SECONDS = 5, 60


def main(words: list[str]) -> int:
    return click_support.run(mpjctl, "mpjctl", words)


def _scheduler() -> Address:
    return submission.address(click.get_current_context().meta.get("scheduler"))


def _queued(ended: int = 0) -> list[p.QueuedJobView]:
    """The queue's jobs. If no scheduler was named and none runs here, that is an empty list and no error."""
    named = click.get_current_context().meta.get("scheduler") or os.environ.get("MPJ_SCHEDULER")
    try:
        with Client(_scheduler(), _HISTORY_SECONDS if ended else _LIST_SECONDS) as client:
            return client.ask(p.List(ended), p.Jobs).jobs
    except UserError as error:
        if named and not submission.external_manager(named):
            raise
        if isinstance(error, Silent | Declined):
            click.echo(f"mpjctl: the queue's jobs are left out: {error.message}", err=True)
        return []


def _find(wanted: str | None) -> LocalJobHandle | QueuedJobHandle:
    """Find a job by its id or a prefix of it. The queue's ids are numbers, and local ones start with a letter."""
    if wanted and wanted.isascii() and wanted.isdigit():
        return QueuedJobHandle(_scheduler(), int(wanted[:20]))
    names = [name for name in local.names() if name.startswith(wanted or "")]
    if not wanted:
        own = [job for job in _queued() if job.user == submission.user()]
        names += [job.id for job in own if job.nodes] or ([] if names else [job.id for job in own])
    if len(names) > 1:
        more = f" and {len(names) - 10:,} more" * (len(names) > 10)
        raise UserError(f"say which job: {', '.join(names[:10])}{more}; `mpjctl jobs` lists them")
    if not names:
        raise UserError(
            f"there is no running job {wanted}; `mpjctl jobs` lists them" if wanted else "no job is running"
        )
    return _find(names[0]) if names[0].isdigit() else LocalJobHandle(names[0])


def _remember(context: click.Context, _: click.Parameter, text: str | None) -> None:
    if text:
        context.meta["scheduler"] = text


_scheduler_option = click.option(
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
@_scheduler_option
def mpjctl() -> None:
    """See and steer jobs. JOB is an id or the start of one, and may be left out if you have only one running."""


def _command(name: str | None = None, **settings: Any) -> Callable[[Callable[..., object]], click.Command]:
    return lambda function: _scheduler_option(mpjctl.command(name, **settings)(function))


@_command()
@_json
@click.option("--all", "-a", "everything", is_flag=True, help="Add the queue's jobs that have ended.")
def jobs(as_json: bool, everything: bool) -> None:
    """List your jobs on this machine, and the queue's."""
    own, queued = list(job_handles.local_jobs().values()), _queued(_WHOLE_HISTORY * everything)
    if as_json:
        click_support.print_json([*own, *queued])
    else:
        from mpj.cli import tables

        tables.jobs(own, queued)


@_command()
@_job
@_json
def show(job: str | None, as_json: bool) -> None:
    """Describe a job and its ranks."""
    found = _find(job)
    if as_json:
        click_support.print_json(found.record() if isinstance(found, QueuedJobHandle) else found.view())
        return
    from mpj.cli import tables, top

    if isinstance(found, QueuedJobHandle):
        tables.queued_job(found.record())
    else:
        top.watch(found.view, 1, once=True)


@_command()
@_job
@_json
def stacks(job: str | None, as_json: bool) -> None:
    """Show where every rank is. The job goes on."""
    view = _find(job).view(with_stacks=True)
    if as_json:
        click_support.print_json(view)
    else:
        print(printable(f"job {view.id}: {view.command}"))
        print(stack_table.table(stack_table.rows(view.ranks)), end="")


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
    if not isinstance(found := _find(job), QueuedJobHandle):
        raise UserError(f"job {found.name} is attached, so its output goes to the mpjrun that started it")
    found.print_log(follow)


@_command()
@_job
def wait(job: str | None) -> int:
    """Wait for a job's end, and exit with its status."""
    return _find(job).wait()


@_command("fetch")
@click.argument("job")
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(readable=False))
def fetch_(job: str, folder: str) -> None:
    """Bring back what an ended job wrote in its shipped folder. DIR is this folder by default."""
    from mpj.cli import fetch

    fetch.run(job, folder, _scheduler)


@_command()
@_json
@click.option("--stop", is_flag=True, help="End the servers and their templates. Running jobs go on.")
def warm(as_json: bool, stop: bool) -> None:
    """List what `mpjrun --warm` keeps on this machine."""
    found = admin.survey()
    if stop:
        admin.stop(found)
    if as_json:
        print(json.dumps(found, indent=2))  # a path may not be UTF-8, which msgspec would refuse
    elif stop:
        print(f"stopped {counted(len(found), 'warm server')}")
    else:
        from mpj.cli import tables

        tables.warm(found)


@_command()
@click.argument("hosts", nargs=-1, required=True, metavar="HOST...")
@click.option("--reason", default="", metavar="TEXT", help="For `mpjctl nodes` to show.")
def drain(hosts: tuple[str, ...], reason: str) -> None:
    """Give nodes no new job. Those that run there go on."""
    for node in _set_drain(hosts, False, reason):
        jobs = f"it still runs {named('job', list(map(int, node.jobs)))}" if node.jobs else "it runs no job"
        print(printable(f"{node.name} gets no new job; {jobs}"))


@_command()
@click.argument("hosts", nargs=-1, required=True, metavar="HOST...")
def undrain(hosts: tuple[str, ...]) -> None:
    """Give drained nodes jobs again."""
    for node in _set_drain(hosts, True):
        print(printable(f"{node.name} is {node.state}" + (node.reason and f": {node.reason}")))


def _set_drain(lists: tuple[str, ...], undo: bool, reason: str = "") -> list[p.NodeView]:
    names = dict.fromkeys(host.name.lower() for host in host_lists.parse_list(",".join(lists), "HOST"))
    with Client(_scheduler(), job_handles.SCHEDULER_SECONDS) as client:
        cluster = client.ask(p.Drain(list(names), undo, printable(reason), submission.user()), p.Cluster)
    return [node for node in cluster.nodes if node.name in names]


def _control(jobs: tuple[str, ...]) -> int:
    """Apply the current command to each job. A failure for one does not stop the others."""
    verb = click.get_current_context().info_name or ""
    errors: list[BaseException | None] = []
    with job_handles.threads() as pool:
        orders = []
        for job in jobs or [None]:
            try:
                if isinstance(found := _find(job), LocalJobHandle):
                    orders.append(pool.submit(found.control, verb))
                elif not any(
                    isinstance(error, Unreachable) for error in errors
                ):  # one wait for the scheduler is enough
                    found.control(verb)
            except UserError as error:
                errors.append(error)
    status = 0
    for failure in filter(None, errors + [order.exception() for order in orders]):
        if not isinstance(failure, UserError):
            raise failure
        click.echo(f"mpjctl: {failure.message}", err=True)
        status = failure.status
    return status


def _nodes_or_pools(as_json: bool) -> None:
    from mpj.cli import tables

    with Client(_scheduler(), job_handles.SCHEDULER_SECONDS) as client:
        cluster = client.ask(p.Survey(), p.Cluster)
    part = click.get_current_context().info_name or ""
    if as_json:
        click_support.print_json(getattr(cluster, part))
        if cluster.config_error and part == "pools":
            click.echo(f"mpjctl: the old settings stay in force: {cluster.config_error}", err=True)
    else:
        getattr(tables, part)(cluster)


for _verb, _summary in {
    "cancel": "End jobs, or take them out of the queue.",
    "hold": "Keep waiting jobs from starting.",
    "release": "Let held jobs start.",
    "suspend": "Stop jobs' ranks, which keep their memory and CPUs.",
    "resume": "Let suspended jobs go on.",
}.items():
    click.argument("jobs", nargs=-1, metavar="[JOB]...")(_command(_verb, help=_summary)(_control))
_json(_command("nodes", help="List the queue's nodes.")(_nodes_or_pools))
_json(_command("pools", help="List the queue's groups and pools, with their usage and shares.")(_nodes_or_pools))
