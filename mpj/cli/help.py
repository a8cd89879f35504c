"""mpjrun's help and shell completion, both made from its table of flags."""

import os

import click
from click.shell_completion import shell_complete

from mpj.core import peer_flags
from mpj.core.errors import UserError
from mpj.launcher.options.flags import FLAGS, FROM_PEERS, TOPICS, Flag

_INTRODUCTION = """\
Usage: mpjrun [flags] PROGRAM [args] [: [flags] PROGRAM [args]]...

  mpjrun -n 4 app.py                    also -m pkg.mod, pkg.mod:func, app.whl
  mpjrun -n 4 pytest -x                 any command, Python or not
  mpjrun -n 1 boss.py : -n 3 work.py    several programs in one job
  mpjrun -n 8 -hosts a,b app.py         on other machines
  mpjrun -n 4 -l --timeout 60 app.py    tagged lines, and stacks if it hangs
"""
_ENDING = """
It takes the flags of mpiexec, mpirun and torchrun too; see `--help other`.
`mpjrun --help TOPIC` or `--help all` explains them. `mpjctl` shows your jobs."""
_OTHERS = "Other launchers' flags"
_WIDTH = 79


def page(topic: str) -> str:
    """With no topic, it fits a screen of 24 lines."""
    if not topic:
        return "\n".join([_INTRODUCTION, *map(_summary, TOPICS), _ENDING])
    topics = TOPICS | {_OTHERS: FROM_PEERS}
    chosen = [name for name in topics if topic == "all" or name.lower().startswith(topic.lower())]
    if not chosen:
        raise UserError(f"{topic} is not a topic; try all, {', '.join(name.split()[0].lower() for name in topics)}")
    text = click.HelpFormatter(max_width=110)
    for name in chosen:
        with text.section(name):
            rows = [(f"{flag.spellings} {flag.value.name if flag.value else ''}", flag.help) for flag in topics[name]]
            text.write_dl(rows + (_translations() if name == _OTHERS else []), col_max=28)
    return text.getvalue().rstrip()


def _translations() -> list[tuple[str, str]]:
    rows = []
    for peer, table in peer_flags.TAKEN.items():
        for key, meaning in table.items():
            names = [word for word in key.split() if word[0] != "-"]
            own = meaning.format(*" ".join(names).replace(":", " ").split() if "{1}" in meaning else names)
            own = f"{own} --torch-env".strip() if peer == "torchrun" else own
            rows.append((key, f"As {own}" if own else "Accepted: it changes nothing here."))
    for key, directives in peer_flags.DIRECTIVES.items():
        rows.append((f"{key} LIST", f"Any of {', '.join(names.split()[0] for names in directives)}."))
    return rows


def _summary(topic: str) -> str:
    line = f"{topic.split()[0] + ':':12}"
    for flag in TOPICS[topic]:
        if len(longer := f"{line} {flag.spellings.split()[0]}") > _WIDTH - 4:
            return f"{line} ..."
        line = longer
    return line


def complete() -> int:
    program = click.Argument(["program"], nargs=-1, type=click.Path())
    command = click.Command("mpjrun", params=[*map(_option, FLAGS), program], add_help_option=False)
    settings = {"allow_interspersed_args": False}
    return shell_complete(command, settings, "mpjrun", "_MPJRUN_COMPLETE", os.environ["_MPJRUN_COMPLETE"])


def _option(flag: Flag) -> click.Option:
    names = [flag.name, *flag.spellings.split()]
    if not flag.value:
        return click.Option(names, is_flag=True, help=flag.help)
    words = [word for word in flag.value.name.split("|") if word.islower()]
    is_path = any(word in flag.value.name for word in ("FILE", "DIR", "PATH", "WHEEL", "PROGRAM"))
    kind = click.Choice(words) if words else click.Path() if is_path else click.STRING
    return click.Option(names, type=kind, nargs=flag.words, multiple=flag.multiple, help=flag.help)
