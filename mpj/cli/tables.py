"""Tables for a terminal or a pipe. A cell is never markup, and never steers the terminal."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from mpj.core.errors import printable


def console() -> Console:
    return Console(width=None if sys.stdout.isatty() else 10_000)


def table(heads: str, rows: Iterable[Sequence[object]]) -> Table:
    """`heads` has a word for each column. The last column gives way on a narrow screen."""
    made = Table(box=None, pad_edge=False)
    *fixed, last = heads.split()
    for head in fixed:
        made.add_column(head, no_wrap=True)
    made.add_column(last, overflow="fold")
    for row in rows:
        made.add_row(*(Text(printable("-" if cell is None else str(cell))) for cell in row))
    return made


def show(heads: str, rows: Iterable[Sequence[object]]) -> None:
    screen = console()
    with screen.capture() as captured:
        screen.print(table(heads, rows))
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")
