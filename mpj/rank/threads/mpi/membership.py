"""What is behind a communicator: its members, and each one's seat among them."""

from __future__ import annotations

import weakref

from .. import ranks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

_teams: weakref.WeakValueDictionary[str, Team] = weakref.WeakValueDictionary()


class Team:
    """Shared by the members on this node. `members` are the job's ranks; a *place* is an index among them."""

    def __init__(self, context: str, members: Sequence[int]) -> None:
        self.context = context  # the same on every node, and no other team's
        self.members = members
        self.size = len(members)
        self.place_of = {number: place for place, number in enumerate(members)}
        self.on_node: dict[int, list[int]] = {}
        for place, number in enumerate(members):
            self.on_node.setdefault(ranks.node_of[number], []).append(place)


class Seat:
    def __init__(self, context: str, members: Sequence[int], name: str = "") -> None:
        self.team = _teams.get(context) or _teams.setdefault(context, Team(context, members))
        self.rank = ranks.current()
        self.place = self.team.place_of[self.rank.number]
        self.name = name
        self.collectives = 0  # how many it has entered
        self.subgroups: dict[object, int] = {}  # how often Create_group has made each
        self.grid: tuple[list[int], list[int]] | None = None  # dimensions and periods
        self.errhandler: Any = None
        self.freed = False
