"""The `mpjdaemon` command: run a daemon or the scheduler, and manage the daemons of a list of hosts."""

import asyncio
import contextlib
import logging
import os
import re
from typing import Any

import click
import msgspec

from mpj.cli import click_support
from mpj.core import conf
from mpj.core import hosts as host_files
from mpj.core.errors import UserError, printable
from mpj.core.placement import Host
from mpj.core.ranges import counted
from mpj.core.version import VERSION, build
from mpj.daemon import service
from mpj.daemon.staging.cache import Cache
from mpj.flags import values
from mpj.launcher.request import DAEMON_PORT
from mpj.launcher.staging import sources
from mpj.launcher.stdio.progress import Progress
from mpj.launcher.transport.daemon_admin import Admin, Outcome
from mpj.net import key, root_files
from mpj.net.tls import Listener

_ON_HOSTS = {
    "boot": "Start a daemon on each host, over ssh. It gets the cluster key, which is made if need be.",
    "halt": "End each host's jobs and stop its daemon.",
    "status": "Say whether each host's daemon runs.",
    "info": "Describe each host's daemon and its jobs.",
    "clean": "End each host's mpjrun jobs and empty its cache.",
}


def main(words: list[str]) -> int:
    if words[:1] == ["run"] and words[1:] not in ([], ["-h"], ["--help"]):
        from mpj.cli import mpjrun

        return mpjrun.main(words[1:], as_node=True)
    # MPJ Express writes `-boot`.
    words = [word[1:] if index == 0 and word[1:] in _ON_HOSTS else word for index, word in enumerate(words)]
    return click_support.run(mpjdaemon, "mpjdaemon", words)


_port = click.option(
    "--dport",
    "--port",
    "port",
    metavar="PORT",
    default=str(DAEMON_PORT),
    callback=click_support.parsed(values.port),
    help=f"The daemons' port. Default: {DAEMON_PORT}.",
)

_listen = click.option(
    "--listen",
    metavar="HOST[:PORT]",
    default="127.0.0.1",
    callback=click_support.parsed(values.address),
    help="The address to listen on. Default: loopback. `::` is every address.",
)

_accounts = click.option("--accounts", is_flag=True, help="Run as root, and run each of the queue's jobs as its user.")


@click.group(context_settings=click_support.SETTINGS)
@click.version_option(VERSION, message="mpjdaemon %(version)s")
def mpjdaemon() -> None:
    """Run and manage the daemons that start mpjrun's ranks, and the queue's scheduler.

    mpjrun works without daemons, on this machine and over ssh. With them, jobs on several hosts start sooner.
    `mpjboot` is short for `mpjdaemon boot`, and `mpjhalt` for `mpjdaemon halt`.
    """


@mpjdaemon.command()
@click.option("--force", is_flag=True, help="Replace the key. Daemons that have the old one will refuse you.")
def init(force: bool) -> None:
    """Make the cluster key, the secret that daemons ask for."""
    if not key.install(key.generate(), force):
        raise UserError(f"{key.path()} already exists; --force replaces it")
    print(f"made the cluster key {printable(str(key.path()))}")


@mpjdaemon.command()
@_listen
@_port
@_accounts
def serve(listen: tuple[str, int | None], port: int, accounts: bool) -> None:
    """Run a daemon in the foreground. TERM lets its jobs finish."""
    authority = None
    if accounts:
        from mpj.net.authority import Authority

        authority = Authority()
        root_files.check_installation()
        root_files.check_root(Cache().folder)  # which the daemon trims
    tls = authority.daemon_context() if authority else key.context(server=True)
    service.serve(Listener(listen[0], port if listen[1] is None else listen[1], tls), authority)


@mpjdaemon.command()
@click.option("--config", metavar="FILE", help="A TOML file of nodes and pools. Default: this machine alone.")
@_listen
@click.option(
    "--page",
    metavar="HOST[:PORT]|none",
    callback=click_support.parsed(values.address),
    help="The status page. Default: loopback, port 10057.",
)
@_accounts
def schedule(
    config: str | None, listen: tuple[str, int | None], page: tuple[str, int | None] | None, accounts: bool
) -> None:
    """Run the queue's scheduler in the foreground. Jobs outlive it."""
    from mpj.cli.schedule import serve

    logging.basicConfig(level=logging.INFO, format=service.LOG_FORMAT)
    asyncio.new_event_loop().run_until_complete(serve(config, listen, page, accounts))


@mpjdaemon.command(
    short_help="Run this node's ranks of an mpjdev.conf, with no launcher.",
    options_metavar="--conf FILE [flags] PROGRAM [args]",
)
@click.pass_context
def run(context: click.Context) -> None:
    """Start this on every node of the conf, in any order. Rank 0's node coordinates and shows the output.

    It takes mpjrun's flags. --listen HOST[:PORT] says which address this node is, and --lease how long to
    wait for the others.
    """
    print(context.get_help())


def _on_hosts(targets: tuple[str, ...], as_json: bool, port: int, install: bool = False, **settings: Any) -> int:
    verb = click.get_current_context().info_name or ""
    hosts = _hosts(targets)
    if verb == "boot" and not key.exists() and key.install(key.generate(), replace=False):
        click.echo(f"made the cluster key {printable(str(key.path()))}", err=True)
    admin = Admin(port, **settings)
    work = _install(admin, hosts) if install else admin.on_all(verb, hosts)
    outcomes = asyncio.new_event_loop().run_until_complete(work)
    if as_json:
        click_support.print_json([_as_record(outcome) for outcome in outcomes])
    else:
        width = max(len(host.name) for host in hosts)
        for outcome in outcomes:
            print(f"{outcome.host:{width}}  {printable(_describe(verb, outcome) + _describe_install(outcome))}")
    return int(not all(outcome.ok for outcome in outcomes))


async def _install(admin: Admin, hosts: list[Host]) -> list[Outcome]:
    def show(text: bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(2, text)

    progress = Progress(show, os.isatty(2))
    try:
        return await admin.install_on_all(hosts, progress.step)
    finally:
        progress.finish()


def _hosts(targets: tuple[str, ...]) -> list[Host]:
    """Each target is a host file, an mpjdev.conf or a list of hosts."""
    hosts = []
    for target in targets or ["machines" if os.path.exists("machines") else "localhost"]:
        if "/" not in target and not os.path.isfile(target):
            hosts += host_files.parse_list(target, target)
        elif re.search(r"(?m)^[^#\n]*@\s*\d+\s*@\s*\d", text := sources.read_text(target)):
            hosts += map(Host, conf.parse(text, target).placement.hosts)
        else:
            hosts += host_files.parse_file(text, target)
    return list({host.name.lower(): host for host in hosts}.values())


def _as_record(outcome: Outcome) -> dict[str, object]:
    details = msgspec.structs.asdict(outcome.report) if outcome.report else {}
    if outcome.installed:
        details |= {"install": outcome.installed.change, "commands": printable(outcome.installed.commands)}
    return {"host": outcome.host, "ok": outcome.ok, "state": outcome.state, **details}


def _describe_install(outcome: Outcome) -> str:
    if not (installed := outcome.installed):
        return ""
    return f"; mpjrun {installed.change}" + (f", in {installed.commands}" if installed.change == "installed" else "")


def _describe(verb: str, outcome: Outcome) -> str:
    if not (report := outcome.report):
        return outcome.state if outcome.ok else f"FAILED: {outcome.state}"
    jobs = counted(len(report.jobs), "job")
    if verb in ("halt", "clean"):
        return f"{outcome.state}: ended {jobs}" + (f", freed {report.freed >> 20} MiB" if verb == "clean" else "")
    text = f"{outcome.state}: {jobs}, on {report.listen}, pid {report.pid}"
    theirs = report.build or report.version
    if verb == "info":
        text += f", mpjrun {theirs} under {report.python}, up {report.uptime:.0f} s"
        text += f", {counted(report.cores, 'core')}, {report.memory >> 30} GiB, cache {report.cache >> 20} MiB"
        text += "".join(f"; job {job.id}, ranks {job.ranks}: {job.program}" for job in report.jobs)
    elif theirs != build():
        text += f", mpjrun {theirs} (this is {build()})"
    return text


for _verb, _summary in _ON_HOSTS.items():
    _options: list[click.Parameter] = [
        click.Argument(["targets"], nargs=-1, metavar="[FILE|HOST]..."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."),
    ]
    if _verb == "boot":
        _options += [
            click.Option(["--launcher-exec", "ssh_program"], metavar="PROGRAM", help="What to run in place of ssh."),
            click.Option(
                ["--listen"],
                metavar="HOST",
                callback=click_support.parsed(host_files.host_name),
                help="The address for the daemons to listen on. Default: all.",
            ),
            click.Option(["--force"], is_flag=True, help="Replace a different key that a host has."),
            click.Option(["--install"], is_flag=True, help="First put this mpjrun in your home there, or upgrade it."),
        ]
    _help = f"{_summary}\n\nFILE is a host file or an mpjdev.conf. Default: ./machines, else localhost."
    mpjdaemon.add_command(
        _port(click.Command(_verb, callback=_on_hosts, params=_options, help=_help, short_help=_summary))
    )
