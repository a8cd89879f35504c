"""Point-to-point messages: matching sends with receives, by MPI's rules and in MPI's order."""

from __future__ import annotations

import collections
import itertools
import operator

from .. import ranks, waiting
from . import internode
from .base import error, real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Collection

    from .buffers import Region
    from .groups import Seat

EAGER = 64 << 10  # a larger standard send waits for its receive. No common MPI library buffers more.
_ANY_SOURCE, _ANY_TAG, _PROC_NULL = real.ANY_SOURCE, real.ANY_TAG, real.PROC_NULL
_LARGEST_TAG = real.COMM_WORLD.Get_attr(real.TAG_UB)


class Letter:
    __slots__ = ("data", "receipt", "source", "tag")

    def __init__(self, source: int, tag: int, data: Any, receipt: tuple[int, int] | None = None) -> None:
        self.source = source
        self.tag = tag
        self.data = data
        self.receipt = receipt  # the node and number of a send that waits


NO_LETTER = Letter(_PROC_NULL, _ANY_TAG, b"")


class _Box:
    def __init__(self) -> None:
        self.letters: collections.deque[Letter] = collections.deque()
        self.receives: collections.deque[Receive] = collections.deque()
        self.peeks: list[Receive] = []


_boxes: dict[tuple[str, int], _Box] = collections.defaultdict(_Box)  # by context and place
_unmatched: dict[int, Send] = {}
_numbers = itertools.count()


class Send(waiting.Pending):
    """`mode` is `standard`, `buffered` or `synchronous`."""

    cancelled = False

    def __init__(self, seat: Seat, dest: int, tag: int, data: Any, mode: str) -> None:
        dest, self._tag = operator.index(dest), operator.index(tag)
        if dest == _PROC_NULL:
            self.done = True
            return
        if not 0 <= dest < seat.team.size:
            raise error("RANK")
        if not 0 <= self._tag <= _LARGEST_TAG:
            raise error("TAG")
        self._to = seat.team.members[dest]
        self._node, self._box = ranks.node_of[self._to], (seat.team.context, dest)
        self.done = mode == "buffered" or (mode == "standard" and len(data) <= EAGER)
        self._size = len(data) if mode == "standard" else None
        if self.done or self._node != internode.HERE:
            data = bytes(data)
        self._receipt = None if self.done else (internode.HERE, next(_numbers))
        with waiting.lock:
            if self._receipt:
                _unmatched[self._receipt[1]] = self
            internode.call(self._node, _arrive, self._box, seat.place, self._tag, data, self._receipt)

    def awaited(self) -> tuple[str, Collection[int]]:
        large = f"; {self._size:,} bytes are too many to buffer" if self._size else ""
        return f"waits for {{}} to receive its message with tag {self._tag}{large}", [self._to]

    def cancel(self) -> None:
        with waiting.lock:
            if not self.done:
                internode.call(self._node, _withdraw, self._box, self._receipt)

    def report(self, status: Any) -> None:
        if status is not None:
            status.Set_cancelled(self.cancelled)


class Receive(waiting.Pending):
    """`how` is `take`; `hold`, for a matched probe; or `peek`. With no region, the letter is an object."""

    letter: Letter | None = None
    cancelled = False
    _fault: Exception | None = None

    def __init__(self, how: str, region: Region | None = None, limit: int | None = None) -> None:
        self._how = how
        self._region = region
        self._limit = limit

    def post(self, seat: Seat, source: int, tag: int, stay: bool = True) -> Receive:
        source, tag = operator.index(source), operator.index(tag)
        if source == _PROC_NULL:
            return self.accept(NO_LETTER)
        if not (0 <= source < seat.team.size or source == _ANY_SOURCE):
            raise error("RANK")
        if not (0 <= tag <= _LARGEST_TAG or tag == _ANY_TAG):
            raise error("TAG")
        self._seat, self._source, self._tag = seat, source, tag
        with waiting.lock:
            box = self._box = _boxes[seat.team.context, seat.place]
            for index, letter in enumerate(box.letters):
                if self.matches(letter):
                    if self._how != "peek":
                        del box.letters[index]
                    return self.accept(letter)
            if stay:
                (box.peeks if self._how == "peek" else box.receives).append(self)
        return self

    def matches(self, letter: Letter) -> bool:
        return self._source in (letter.source, _ANY_SOURCE) and self._tag in (letter.tag, _ANY_TAG)

    def accept(self, letter: Letter) -> Receive:
        self.letter, self._size = letter, len(letter.data)
        if self._how == "take" and letter is not NO_LETTER:
            try:
                if self._region:
                    self._region.fill(letter.data)
                elif self._limit is not None and self._size > self._limit:
                    raise error("TRUNCATE")
            except real.Exception as fault:
                self._fault = fault
            letter.data = b"" if self._region else bytes(letter.data)
            if letter.receipt:
                internode.call(letter.receipt[0], _settle, letter.receipt[1], False)
        self.finish()
        return self

    def awaited(self) -> tuple[str, Collection[int]]:
        tagged = "" if self._tag == _ANY_TAG else f" with tag {self._tag}"
        if self._source == _ANY_SOURCE:
            return f"waits for a message{tagged} from any rank", []
        return f"waits for a message{tagged} from {{}}", [self._seat.team.members[self._source]]

    def lacks(self, gone: set[int]) -> bool:
        team = self._seat.team
        if self._source != _ANY_SOURCE:
            return team.members[self._source] in gone
        return 0 < team.size - 1 <= len(gone) and len(gone.intersection(team.members)) == team.size - 1

    def cancel(self) -> None:
        with waiting.lock:
            if not self.done:
                self._box.receives.remove(self)
                self.cancelled = True
                self.finish()

    def report(self, status: Any) -> None:
        if status is not None:
            status.Set_cancelled(self.cancelled)
            if self.letter:
                status.source, status.tag = self.letter.source, self.letter.tag
                status.Set_elements(real.BYTE, self._size)
        if self._fault:
            raise self._fault

    def value(self) -> Any:
        return real.pickle.loads(self.letter.data) if self.letter and self.letter.data else None


def forget(seat: Seat) -> None:
    """Its communicator has been freed, though receives that were posted may still complete."""
    with waiting.lock:
        key = seat.team.context, seat.place
        if not _boxes[key].receives:
            del _boxes[key]


@internode.reachable
def _arrive(key: tuple[str, int], source: int, tag: int, data: Any, receipt: tuple[int, int] | None) -> None:
    box, letter = _boxes[key], Letter(source, tag, data, receipt)
    for index, receive in enumerate(box.receives):
        if receive.matches(letter):
            del box.receives[index]
            receive.accept(letter)
            return
    box.letters.append(letter)
    if box.peeks:
        box.peeks = [peek for peek in box.peeks if not (peek.matches(letter) and peek.accept(letter))]


@internode.reachable
def _withdraw(key: tuple[str, int], receipt: tuple[int, int]) -> None:
    letters = _boxes[key].letters
    for letter in [letter for letter in letters if letter.receipt == receipt]:
        letters.remove(letter)
        internode.call(receipt[0], _settle, receipt[1], True)


@internode.reachable
def _settle(number: int, cancelled: bool) -> None:
    send = _unmatched.pop(number)
    send.cancelled = cancelled
    send.finish()
