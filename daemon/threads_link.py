"""The shepherd's end of a process whose threads are the node's ranks. To the coordinator they look like any ranks."""

import os
import socket
from collections.abc import Callable

import msgspec

from mpj.core import messages as m
from mpj.core.errors import printable
from mpj.core.ranges import named
from mpj.daemon.rank_link import RankLink, Reader
from mpj.daemon.wireup import Wireup

_MAX_ROWS = 20


class _ReaderOfDescriptors(Reader):
    def __init__(self, fd: int, deliver: Callable[[bytes], None]) -> None:
        self.received: list[int] = []
        super().__init__(fd, deliver)

    def _take(self, size: int) -> bytes:
        with socket.socket(fileno=os.dup(self.fd)) as sock:
            data, fds, _, _ = socket.recv_fds(sock, size, 8, socket.MSG_CMSG_CLOEXEC)
        self.received += fds
        return data

    def drain(self) -> None:
        while self.fd >= 0 and self._read():  # a read stops short at each descriptor
            pass


class ThreadsLink(RankLink):
    """The first rank stands for the process, so it is the last to end."""

    _NotesReader = _ReaderOfDescriptors
    _notes: _ReaderOfDescriptors

    def __init__(self, ranks: list[int], window: int, send: Callable[[m.Message], None], wireup: Wireup) -> None:
        super().__init__(ranks[0], window, send, wireup)
        self._running = set(ranks)
        self._first_status = 0

    def ends(self, exit: m.Exited) -> list[m.Message]:
        if not self._running:
            return [msgspec.structs.replace(exit, code=exit.code or self._first_status)]
        ranks = sorted({self._rank, *self._running})
        news: list[m.Message] = [msgspec.structs.replace(exit, rank=rank) for rank in ranks]
        if exit.code >= 0:
            cause = f"the process of {named('rank', ranks)} exited with status {exit.code} while they ran"
            news.insert(0, m.Stuck(f"{cause}; os._exit and C's exit need --mode process", [], True, exit.code or 1))
        return news

    def _hear(self, rank: int, note: object) -> None:
        match note:
            case ("thread", int(rank), "stream", int(stream)) if self._notes.received:
                fd = self._notes.received.pop(0)
                self.outputs[rank, stream] = Reader(
                    fd, lambda data: self._send(m.Output(rank, stream, data)), self._window
                )
            case ("thread", int(rank), "returned", int(status)):
                self._running.discard(rank)
                if rank == self._rank:
                    self._first_status = status
                else:
                    self._drain_rank(rank)
                    self._send(m.Exited(rank, status, "finalized", 0, False))
            case ("thread", _, "stuck", str(cause), list(rows), list(gone), bool(hopeless)):
                self.drain_output()
                self._send(m.Stuck(printable(cause), _table(rows, gone), hopeless))
            case ("thread", int(rank), *rest):
                super()._hear(rank, tuple(rest))


def _table(rows: list[tuple[list[int], str, str, tuple[int, ...]]], gone: list[int]) -> list[tuple[str, str]]:
    """Who waits where and for whom, with the ranks that agree in all of it on one row."""
    groups: dict[tuple[str, str], list[int]] = {}
    for ranks, place, words, awaited in sorted(rows):
        groups.setdefault((place, words.replace("{}", named("rank", awaited))), []).extend(ranks)
    table = []
    for (place, words), ranks in list(groups.items())[:_MAX_ROWS]:
        table += [(named("rank", ranks), printable(place)), ("", printable(words))]
    if others := [rank for ranks in list(groups.values())[_MAX_ROWS:] for rank in ranks]:
        table.append((named("rank", others), "blocked too"))
    return [*table, (named("rank", gone), "returned")] if gone else table
