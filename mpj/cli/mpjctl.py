"""The `mpjctl` command."""

import signal

import click

from mpj.cli import commands, local_jobs, values
from mpj.cli.local_jobs import LocalJob
from mpj.core import units
from mpj.core.errors import Refusal, printable
from mpj.core.version import VERSION
from mpj.core.views import JobView
from mpj.net import local


def main(words: list[str]) -> int:
    return commands.run(mpjctl, "mpjctl", words)


def _find(wanted: str | None) -> LocalJob:
    names = [name for name in local.names() if name.startswith(wanted or "")]
    if len(names) > 1:
        raise Refusal(f"say which job: {', '.join(names[:10])}; `mpjctl jobs` lists them")
    if not names:
        raise Refusal(f"there is no running job {wanted}; `mpjctl jobs` lists them" if wanted else "no job is running")
    return LocalJob(names[0])


def _view(job: LocalJob, verb: str) -> JobView:
    view = job.ask(verb).job
    assert view
    return view


_job = click.argument(
    "job",
    required=False,
    shell_complete=lambda _, __, start: [name for name in local.names() if name.startswith(start)],
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group(context_settings=commands.SETTINGS)
@click.version_option(VERSION, message="mpjctl %(version)s")
def mpjctl() -> None:
    """See and steer jobs. JOB is an id or the start of one, and may be left out if only one job runs."""


@mpjctl.command()
@_json
def jobs(as_json: bool) -> None:
    """List jobs."""
    views = list(local_jobs.running().values())
    if as_json:
        commands.print_json(views)
        return
    from mpj.cli import tables

    rows = [
        [job.id, job.state, job.size, ",".join(job.hosts), units.duration(job.seconds), job.command] for job in views
    ]
    tables.show("JOB STATE RANKS HOSTS TIME COMMAND", rows)


@mpjctl.command()
@_job
@_json
def show(job: str | None, as_json: bool) -> None:
    """Describe a job and its ranks."""
    found = _find(job)
    if as_json:
        commands.print_json(_view(found, "show"))
    else:
        from mpj.cli import top

        top.watch(lambda: _view(found, "show"), 1, once=True)


@mpjctl.command()
@_job
@_json
def stacks(job: str | None, as_json: bool) -> None:
    """Show where every rank is. The job goes on."""
    from mpj.launcher.stacks import rows, table

    view = _view(_find(job), "stacks")
    if as_json:
        commands.print_json(view)
    else:
        print(printable(f"job {view.id}: {view.command}"), table(rows(view.ranks)), sep="\n", end="")


@mpjctl.command("top")
@_job
@_json
@click.option("--once", is_flag=True, help="Print one table, as it does into a pipe.")
@click.option("--interval", default="1", metavar="S", callback=commands.parsed(values.seconds), help="Default: 1.")
def top_(job: str | None, as_json: bool, once: bool, interval: float) -> None:
    """Watch each rank's state, CPU, memory and comment."""
    from mpj.cli import top

    found = _find(job)
    if as_json:
        commands.print_json(_view(found, "show"))
    else:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # so that the cursor is shown again
        top.watch(lambda: _view(found, "show"), max(interval, 0.1), once)


@mpjctl.command()
@_job
def wait(job: str | None) -> int:
    """Wait for a job's end, and exit with its status."""
    return _find(job).wait()


def _steer(jobs: tuple[str, ...]) -> None:
    for job in [_find(job) for job in jobs or [None]]:
        job.ask(click.get_current_context().info_name or "")


for _verb, _summary in {
    "cancel": "End jobs.",
    "suspend": "Stop jobs' ranks, which keep their memory.",
    "resume": "Let suspended jobs go on.",
}.items():
    _params: list[click.Parameter] = [click.Argument(["jobs"], nargs=-1, metavar="[JOB]...")]
    mpjctl.add_command(click.Command(_verb, callback=_steer, params=_params, help=_summary))
