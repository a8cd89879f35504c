"""What ranks need to find and name the caller's code: its import path, and the text of its files and cells."""

import linecache
import os
import site
import sys
import sysconfig
from functools import cache


def import_path(installs: bool) -> list[str]:
    """Where the ranks look first. Our installed packages must not hide those of the job's own environment."""
    folders = [os.path.abspath(folder) for folder in sys.path if isinstance(folder, str)]
    return [folder for folder in folders if not (installs and folder.startswith(_installed()))]


@cache
def _installed() -> tuple[str, ...]:
    return *site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")


class Sources:
    """The text of the code that one job's ranks have been sent, since a cell has no file and a node may lack one."""

    def __init__(self) -> None:
        self._sent: dict[str, list[str]] = {}
        self._unsent: dict[str, list[str]] = {}

    def name_of(self, file: str) -> str:
        """What the ranks are to call a file that some code comes from."""
        name = _cell_name(file) or file
        self.add(name, linecache.getlines(file))
        return name

    def add(self, name: str, lines: list[str]) -> None:
        if lines and lines != self._sent.get(name):
            self._unsent[name] = lines

    def take_new(self) -> dict[str, list[str]]:
        new, self._unsent = self._unsent, {}
        self._sent |= new
        return new

    def line(self, name: str, number: int) -> str:
        return "".join(self._sent.get(name, [])[number - 1 : number]).strip()


def _cell_name(file: str) -> str | None:
    """`Cell In[3]`, as IPython's own tracebacks say, for the made-up file under which it has compiled a cell."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    words = getattr(getattr(shell, "compile", None), "format_code_name", lambda _: None)(file)
    return " ".join(words) if words else None
