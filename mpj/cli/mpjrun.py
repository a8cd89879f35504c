"""The `mpjrun` command."""

from mpj.cli import command_line, to_placement, to_request
from mpj.cli.flags import TOPICS
from mpj.core.errors import Refusal
from mpj.core.version import VERSION
from mpj.launcher import foreground

_INTRODUCTION = """\
Usage: mpjrun [flags] PROGRAM [args] [: [flags] PROGRAM [args]]...

Start an MPI job. It takes mpiexec's and mpirun's command lines.

  mpjrun -n 4 app.py                    a script; also -m pkg.mod, pkg.mod:func
  mpjrun -n 4 app.whl                   a wheel, by path or URL
  mpjrun -n 4 pytest -x                 any command, Python or not
  mpjrun -n 1 boss.py : -n 3 work.py    several programs in one job
  mpjrun -n 8 -hosts a,b app.py         on other machines; also -f, --conf
  mpjrun -n 4 -l --timeout 60 app.py    tagged lines, and a time limit

Long flags take one dash or two. Flags end at the program.
"""


def main(words: list[str], as_node: bool = False) -> int:
    """`mpjdaemon run` takes the same command line, and is one node of the job."""
    line = command_line.parse(words)
    flags = line.flags
    if flags.help or flags.version:
        print(_help() if flags.help else f"mpjrun {VERSION}")
        return 0
    layout = to_placement.build(line)
    if flags.dry_run:
        print(layout.placement.as_conf(), end="")
        return 0
    if not as_node:
        if flags.listen:
            raise Refusal("--listen is for `mpjdaemon run`; mpjrun listens on no port")
        return foreground.run(to_request.build(line, layout))
    if not layout.hosts or flags.launcher:
        raise Refusal("`mpjdaemon run` needs --conf FILE, and takes no --launcher")
    host, port = flags.listen or (None, None)
    flags.port = port or flags.port
    return foreground.run_as_node(to_request.build(line, layout), host)


def _help() -> str:
    import click

    page = click.HelpFormatter(max_width=110)
    page.write(_INTRODUCTION)
    for topic, flags in TOPICS.items():
        with page.section(topic):
            names = [f"{flag.spellings} {flag.value.name if flag.value else ''}" for flag in flags]
            page.write_dl([(name, flag.help) for name, flag in zip(names, flags, strict=True)], col_max=28)
    return page.getvalue().rstrip()
