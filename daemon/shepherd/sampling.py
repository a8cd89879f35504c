"""Sample this node's running ranks on request: their state, CPU time, memory and Python stacks."""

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

_TIMEOUT_SECONDS = 1.5  # for a rank to be scheduled and write its stacks
_STATES = {"R": "running", "S": "sleeping", "D": "waiting for a device", "T": "stopped", "t": "stopped", "Z": "ending"}
_THREAD = re.compile(r"(?m)^(?:Stack|(?:Current t|T)hread 0x(\w+).*) \(most recent call first\):\n((?:  .*\n)*)")
_FRAME = re.compile(r'File "(.*)", line (\S+) in (.*)')
_OWN_FRAMES = re.compile(rf"{'|'.join(map(re.escape, OWN_CODE))}|<frozen (runpy|importlib)|.*/runpy\.py")


class Sampler:
    def __init__(self, scratch: str, connections: dict[int, RankConnection]) -> None:
        self._scratch = scratch
        self._connections = connections
        self._lock = asyncio.Lock()

    async def sample(self, with_stacks: bool) -> list[RankView]:
        children = linux.children()
        running = {rank: conn for rank, conn in self._connections.items() if conn.pid and conn.runs(rank)}
        trees = {conn: linux.tree(conn.pid, children) for conn in dict.fromkeys(running.values())}
        async with self._lock:
            threads = await self._ask_for_stacks(trees) if with_stacks else {}
        return [_view(rank, conn, trees[conn], threads.get(conn, {})) for rank, conn in running.items()]

    def crash(self, conn: RankConnection) -> bytes:
        """Format as a traceback the stack that faulthandler dumped when a rank crashed."""
        text = _read(stacks.file_of(self._scratch, conn.pid), 0).partition("Fatal Python error: ")[2]
        frames = next(iter(_parse(text).values()), [])[::-1]
        lines = [
            f'  File "{at.file}", line {at.line}, in {at.function}\n' + (f"    {at.source}\n" if at.source else "")
            for at in frames
        ]
        what = text.partition("\n")[0]
        return f"Traceback (most recent call last):\n{''.join(lines)}{what}\n".encode() if frames else b""

    async def _ask_for_stacks(
        self, trees: dict[RankConnection, list[linux.Process]]
    ) -> dict[RankConnection, dict[int, list[Frame]]]:
        asked = {}
        for conn, tree in trees.items():
            for process in tree:  # behind a wrapper, the first Python counts
                path = stacks.file_of(self._scratch, process.pid)
                if process.state not in "Tt" and process.has_open(path) and process.handles(stacks.SIGNAL):
                    asked[conn] = process, path, os.path.getsize(path)
                    process.send(stacks.SIGNAL)
                    break
        waiting, loop = dict(asked), asyncio.get_running_loop()
        deadline = loop.time() + _TIMEOUT_SECONDS
        while waiting and loop.time() < deadline:  # nothing tells us when a signal handler has returned
            await asyncio.sleep(0.005)
            waiting = {conn: place for conn, place in waiting.items() if not _has_answered(conn, *place)}
        return {conn: _parse(_read(path, start)) for conn, (_, path, start) in asked.items()}


def _has_answered(conn: RankConnection, process: linux.Process, path: str, start: int) -> bool:
    text = _read(path, start)
    whole = text.endswith(stacks.END) if conn.threads else bool(text) and not process.blocks(stacks.SIGNAL)
    return whole or not process.runs()


def _read(path: str, start: int) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read().decode("unicode_escape", "replace")
    except OSError:
        return ""


def _parse(text: str) -> dict[int, list[Frame]]:
    """Parse faulthandler's dump into frames by thread id, the oldest thread first."""
    linecache.checkcache()
    found = {int(ident or "0", 16): list(_frames(lines)) for ident, lines in _THREAD.findall(text)}
    return dict(reversed(found.items()))


def _frames(lines: str) -> Iterable[Frame]:
    for file, digits, function in _FRAME.findall(lines):
        if not _OWN_FRAMES.match(file) and not (function.startswith("_bootstrap") and file.endswith("/threading.py")):
            line = int(digits) if digits.isdigit() else 0
            source = linecache.getline(file, line).strip()[:200] if os.path.isfile(file) else ""
            yield Frame(printable(file), line, printable(function), printable(source))


def _view(rank: int, conn: RankConnection, tree: list[linux.Process], threads: dict[int, list[Frame]]) -> RankView:
    counted, found = tree, list(threads.values())
    if conn.threads:
        ident, task = conn.threads.get(rank, (0, conn.pid))
        counted = [linux.Process(conn.pid, task)]
        found = [[frame for frame in threads.get(ident, []) if not frame.file.endswith("/threading.py")]]
    busiest = next((process for process in counted if process.state in "RD"), counted[-1])
    return RankView(
        rank,
        _STATES.get(busiest.state, "ending"),
        pid=conn.pid,
        cpu_seconds=round(sum(process.cpu_seconds for process in counted), 2),
        memory=sum(process.memory for process in tree),
        comment=conn.comments.get(rank, ""),
        program=printable(re.sub(r":[\d,.-]+$", "", busiest.name)),  # without the number in its title
        stacks=list(filter(None, found)),
    )
