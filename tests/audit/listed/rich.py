"""rich: the ids of its links, and what it finds out about the terminal."""

from rich.console import Console
from rich.progress import track
from rich.style import Style

from probe import report

CHANGES = [{"env": {"COLUMNS": "40", "FORCE_COLOR": "1"}}]

console = Console()
console.print("[bold]done[/bold]")
report(link=Style(link="file:///").link_id, width=console.width, terminal=console.is_terminal)
report(tracked=list(track(range(3), disable=True)))
