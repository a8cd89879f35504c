"""Collective operations, in two levels: a node's ranks meet in memory, and then the nodes send one payload each way.

No rank leaves before all have come, which MPI allows of any collective. So a mismatch is always seen.
"""

from __future__ import annotations

import threading

from .. import ranks, waiting
from . import internode
from .base import error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Collection, Dict

    from .groups import Seat, Team

    Table = Dict[int, Any]  # what was given, by the giver's place

_meetings: dict[tuple[str, int], Meeting] = {}  # by context and number


class Meeting(waiting.Pending):
    team: Team | None = None  # known once a local rank has come

    def __init__(self, call: tuple[str, int | None], first: int) -> None:
        self.call = call  # its name and root
        self.first = first
        self.given: Table = {}
        self.table: Table = {}
        self.heard: set[int] = set()  # nodes
        self._once = threading.Lock()
        self._conclusion: list[Any] = []

    def conclude(self, work: Callable[[Table], Any]) -> Any:
        """What the node's ranks all need from the table, worked out by the first of them that asks."""
        if not self._conclusion:
            with self._once:
                if not self._conclusion:
                    self._conclusion.append(work(self.table))
        return self._conclusion[0]

    def awaited(self) -> tuple[str, Collection[int]]:
        assert self.team
        members = enumerate(self.team.members)
        missing = [n for place, n in members if place not in self.given and ranks.node_of[n] not in self.heard]
        return f"waits in {self.call[0]} for {{}}", missing

    def lacks(self, gone: set[int]) -> bool:
        assert self.team
        return any(self.team.place_of[number] not in self.given for number in self.team.place_of.keys() & gone)

    def cancel(self) -> None:
        raise error("REQUEST")


class _Mismatch(waiting.Pending):
    def awaited(self) -> tuple[str, Collection[int]]:
        return "is in another", []


def enter(
    seat: Seat,
    name: str,
    value: Any,
    root: int | None = None,
    to: str = "all",
    condense: Callable[[Table], Table] | None = None,
) -> Meeting:
    """Give a value `to` `all`, to the `root`, or an item of it to `each`. `condense` shrinks a node's values."""
    team = seat.team
    with waiting.lock:
        key = team.context, seat.collectives
        seat.collectives += 1
        meeting = _meetings.get(key) or _meetings.setdefault(key, Meeting((name, root), seat.rank.number))
        meeting.team = team
        if matches := meeting.call == (name, root):
            meeting.given[seat.place] = value
            if len(meeting.given) < len(team.on_node[internode.HERE]):
                return meeting
    if not matches:
        waiting.wait(_Mismatch(), stuck=_mismatch(meeting, (name, root), seat.rank.number))
    given = meeting.given
    if condense:
        try:
            given = condense(given)
        except Exception:
            given = meeting.given  # the ranks that take the result meet the same error
    with waiting.lock:
        for node, places in team.on_node.items():
            payload = given if node == internode.HERE else _parcel(given, to, root, places)
            internode.call(node, _deliver, key, meeting.call, seat.rank.number, payload)
    return meeting


def _parcel(given: Table, to: str, root: int | None, places: list[int]) -> Table:
    if to == "each":
        return {giver: {place: items[place] for place in places} for giver, items in given.items() if items}
    return given if to == "all" or root in places else {}


def _mismatch(meeting: Meeting, call: tuple[str, int | None], number: int) -> str:
    def described(number: int, name: str, root: int | None) -> str:
        return f"rank {number} is in {name}" + ("" if root is None else f" with root {root}")

    both = sorted([(meeting.first, *meeting.call), (number, *call)], key=lambda each: each[0])
    return "ranks enter different collectives: " + ", and ".join(described(*each) for each in both)


@internode.reachable
def _deliver(key: tuple[str, int], call: tuple[str, int | None], sender: int, payload: Table) -> None:
    meeting = _meetings.get(key) or _meetings.setdefault(key, Meeting(call, sender))
    if meeting.call != call:
        waiting.report_stuck(_mismatch(meeting, call, sender))
        return
    meeting.table.update(payload)
    meeting.heard.add(ranks.node_of[sender])
    if meeting.team and len(meeting.heard) == len(meeting.team.on_node):
        del _meetings[key]
        meeting.finish()
