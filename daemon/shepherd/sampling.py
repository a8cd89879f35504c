"""Looking into this node's running ranks, when somebody asks: their state, usage and stacks."""

import asyncio
import linecache
import os
import re
from collections.abc import Iterable

from mpj.core.errors import printable
from mpj.core.views import Frame, RankView
from mpj.daemon.shepherd.rank_connection import RankConnection
from mpj.host import linux
from mpj.rank.hooks import stacks
from mpj.rank.protocol import OWN_CODE

_PATIENCE = 1.5  # for a rank to be scheduled and write its stacks
_STATES = {"R": "running", "S": "sleeping", "D": "waiting for a device", "T": "stopped", "t": "stopped", "Z": "ending"}
_THREAD = re.compile(r"(?m)^(?:Stack|(?:Current t|T)hread 0x(\w+).*) \(most recent call first\):\n((?:  .*\n)*)")
_FRAME = re.compile(r'File "(.*)", line (\S+) in (.*)')
_MACHINERY = re.compile(rf"{'|'.join(map(re.escape, OWN_CODE))}|<frozen (runpy|importlib)|.*/runpy\.py")


class Sampler:
    def __init__(self, scratch: str, links: dict[int, RankConnection]) -> None:
        self._scratch = scratch
        self._links = links
        self._turn = asyncio.Lock()

    async def look(self, with_stacks: bool) -> list[RankView]:
        children = linux.children()
        running = {rank: link for rank, link in self._links.items() if link.pid and link.runs(rank)}
        trees = {link: linux.tree(link.pid, children) for link in dict.fromkeys(running.values())}
        async with self._turn:
            threads = await self._ask_for_stacks(trees) if with_stacks else {}
        return [_view(rank, link, trees[link], threads.get(link, {})) for rank, link in running.items()]

    def crash(self, link: RankConnection) -> bytes:
        """Where a rank that has died of a signal was, in the form of a traceback."""
        said = _read(stacks.file_of(self._scratch, link.pid), 0).partition("Fatal Python error: ")[2]
        frames = next(iter(_parse(said).values()), [])[::-1]
        lines = [
            f'  File "{at.file}", line {at.line}, in {at.function}\n' + (f"    {at.source}\n" if at.source else "")
            for at in frames
        ]
        what = said.partition("\n")[0]
        return f"Traceback (most recent call last):\n{''.join(lines)}{what}\n".encode() if frames else b""

    async def _ask_for_stacks(
        self, trees: dict[RankConnection, list[linux.Process]]
    ) -> dict[RankConnection, dict[int, list[Frame]]]:
        asked = {}
        for link, tree in trees.items():
            for process in tree:  # behind a wrapper, the first Python counts
                path = stacks.file_of(self._scratch, process.pid)
                if process.state not in "Tt" and process.has_open(path) and process.handles(stacks.SIGNAL):
                    asked[link] = process, path, os.path.getsize(path)
                    process.send(stacks.SIGNAL)
                    break
        waiting, loop = dict(asked), asyncio.get_running_loop()
        deadline = loop.time() + _PATIENCE
        while waiting and loop.time() < deadline:  # nothing tells us when a signal handler has returned
            await asyncio.sleep(0.005)
            waiting = {link: place for link, place in waiting.items() if not _has_answered(link, *place)}
        return {link: _parse(_read(path, start)) for link, (_, path, start) in asked.items()}


def _has_answered(link: RankConnection, process: linux.Process, path: str, start: int) -> bool:
    said = _read(path, start)
    whole = said.endswith(stacks.END) if link.threads else bool(said) and not process.blocks(stacks.SIGNAL)
    return whole or not process.runs()


def _read(path: str, start: int) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read().decode("unicode_escape", "replace")
    except OSError:
        return ""


def _parse(text: str) -> dict[int, list[Frame]]:
    """By thread, oldest first."""
    linecache.checkcache()
    found = {int(ident or "0", 16): list(_frames(lines)) for ident, lines in _THREAD.findall(text)}
    return dict(reversed(found.items()))


def _frames(lines: str) -> Iterable[Frame]:
    for file, digits, function in _FRAME.findall(lines):
        if not _MACHINERY.match(file) and not (function.startswith("_bootstrap") and file.endswith("/threading.py")):
            line = int(digits) if digits.isdigit() else 0
            source = linecache.getline(file, line).strip()[:200] if os.path.isfile(file) else ""
            yield Frame(printable(file), line, printable(function), printable(source))


def _view(rank: int, link: RankConnection, tree: list[linux.Process], threads: dict[int, list[Frame]]) -> RankView:
    counted, found = tree, list(threads.values())
    if link.threads:
        ident, task = link.threads.get(rank, (0, link.pid))
        counted = [linux.Process(link.pid, task)]
        found = [[frame for frame in threads.get(ident, []) if not frame.file.endswith("/threading.py")]]
    busiest = next((process for process in counted if process.state in "RD"), counted[-1])
    return RankView(
        rank,
        _STATES.get(busiest.state, "ending"),
        pid=link.pid,
        cpu_seconds=round(sum(process.cpu_seconds for process in counted), 2),
        memory=sum(process.memory for process in tree),
        comment=link.comments.get(rank, ""),
        program=printable(busiest.name),
        stacks=list(filter(None, found)),
    )
