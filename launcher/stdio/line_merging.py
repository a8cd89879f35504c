"""Merging many ranks' bytes into one stream without mixing their lines, with no I/O.

Whole lines pass at once. An unfinished line passes after a short wait, and is then *open*: other ranks
hold their output until it ends. So that they cannot wait for ever, a line that stays open is ended for its
rank with a newline. That is the only byte ever added to untagged output, and never to binary output.
"""

from collections.abc import Callable

from msgspec import Struct

IDLE = 0.1  # how long an unfinished line is held
MAX_WAIT = 1.0  # how long other ranks wait for an open line


class Source(Struct, eq=False):
    """One stream of one rank."""

    rank: int | None  # None for mpjrun's own messages, which wait for nobody
    tag: Callable[[], bytes] | None = None
    held: bytearray = bytearray()
    since: float = 0.0  # when the oldest held byte came
    searched: int = 0  # how many held bytes are known to be no newline
    passed: int = 0
    ended: bool = False
    binary: bool = False
    is_terminal: bool = False  # the output of --pty: it is never held, and has its own carriage returns
    interrupted: bool = False  # its present line has been cut before, like a progress bar's


class Merger:
    def __init__(self, long: int, max_wait: float = MAX_WAIT) -> None:
        """A line of `long` bytes is passed on in pieces, since its rank may send little more until it is."""
        self.raw = False  # the destination is a raw terminal, where a new line needs a carriage return too
        self._long = long
        self._max_wait = max_wait
        self._waiting: dict[Source, None] = {}
        self._open: Source | None = None
        self._open_length = 0
        self._opened = self._extended = 0.0
        self._pieces: list[bytes | bytearray] = []
        self._served: dict[Source, None] = {}

    def add(self, source: Source, data: bytes, now: float) -> None:
        """Hold a source's bytes until `take`. Empty `data` marks its end, at least for now."""
        source.ended = not data
        if not data:
            return
        if not source.held:
            source.since = now
        source.binary = source.binary or b"\0" in data
        source.held += data
        self._waiting[source] = None

    def take(self, now: float) -> tuple[bytes | bytearray, list[Source]]:
        """The bytes that can be written now, and the sources that they came from."""
        if self._open in self._waiting:
            assert self._open
            self._pass(self._open, _whole_lines(self._open) or len(self._open.held), now)
        for source in list(self._waiting):
            if now >= self._turn(source) and (count := _whole_lines(source)):
                self._pass(source, count, now)
        for source in list(self._waiting):
            if now >= self._due(source):
                self._pass(source, len(source.held), now)
        data, served = self._pieces[0] if len(self._pieces) == 1 else b"".join(self._pieces), list(self._served)
        self._pieces, self._served = [], {}
        return data, served

    def deadline(self) -> float | None:
        """When `take` will next have something, if nothing more is added."""
        return min(map(self._due, self._waiting), default=None)

    def _due(self, source: Source) -> float:
        ripe = source.ended or source.is_terminal or len(source.held) >= self._long or _whole_lines(source)
        return max(self._turn(source), 0 if ripe else source.since + IDLE)

    def _turn(self, source: Source) -> float:
        """The time from which another rank's open line no longer keeps this source waiting."""
        line = self._open
        if not line or source.rank in (line.rank, None) or line.binary or (line.ended and not line.held):
            return 0
        if self._open_length >= self._long:
            return self._extended + MAX_WAIT
        return 0 if line.interrupted else max(self._opened, source.since) + self._max_wait

    def _pass(self, source: Source, count: int, now: float) -> None:
        data, source.held = source.held, source.held[count:]
        del data[count:]
        source.passed += count
        source.since, source.searched = now, 0
        self._served[source] = None
        del self._waiting[source]
        if source.held:
            self._waiting[source] = None

        continues = self._open is source or self._make_way(source)
        if not continues:
            self._opened, self._open_length = now, 0
        finished = data.endswith(b"\n")
        self._open = None if finished else source
        self._extended = now
        self._open_length = 0 if b"\r" in data else self._open_length + count
        source.interrupted = source.interrupted and not finished
        if source.tag:
            tag = source.tag()
            self._pieces.append(b"" if continues else tag)
            data = data[:-1].replace(b"\n", b"\n" + tag) + data[-1:]
        self._pieces.append(data.replace(b"\n", b"\r\n") if self.raw and not source.is_terminal else data)

    def _make_way(self, source: Source) -> bool:
        """End the open line if it is another rank's. True if this source goes on with it instead."""
        line = self._open
        if not line or line.rank == source.rank:
            return bool(line)
        whole_blob = line.ended and self._open_length >= self._long
        if source.tag or source.rank is None or not (line.binary or source.binary or whole_blob):
            self._pieces.append(b"\r\n" if self.raw else b"\n")
        line.interrupted = True
        return False


def _whole_lines(source: Source) -> int:
    count = source.held.rfind(b"\n", source.searched) + 1
    if not count:
        source.searched = len(source.held)
    return count
