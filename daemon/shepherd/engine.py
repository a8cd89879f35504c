"""The node engine, with no I/O: it decides when each of a node's ranks is started, and what a signal does.

The coordinator's orders and the keeper's news go in. Actions come out, and the shepherd carries them out.
"""

import signal
from collections import deque
from typing import NamedTuple

from mpj.core import messages as m
from mpj.daemon.plan.plan import Plan

_STARTS_AHEAD = 16  # how many ranks the keeper may have yet to start
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)


class StartRank(NamedTuple):
    plan: Plan
    local_rank: int
    env: dict[str, str]  # what the coordinator adds


class SignalRanks(NamedTuple):
    signum: signal.Signals


class EndJob:
    """No rank has started, so there is nothing to wait for."""


Action = StartRank | SignalRanks | EndJob | m.Message  # a message is for the coordinator


class NodeEngine:
    def __init__(self, plan: Plan) -> None:
        self.worlds = [plan]  # all that have been prepared
        self.suspended = False
        self._unstarted: deque[StartRank] = deque()
        self._starting = 0
        self._has_started = False

    def world(self, number: int) -> Plan:
        """A spawn that has failed leaves its number to the next, so the latest counts."""
        return next(plan for plan in reversed(self.worlds) if plan.number == number)

    def go(self, order: m.Go) -> list[Action]:
        plan = self.world(order.world)
        self._unstarted += (StartRank(plan, local_rank, order.env) for local_rank in range(plan.processes))
        return self._start_more()

    def rank_started(self) -> list[Action]:
        self._starting -= 1
        return self._start_more()

    def signal(self, signum: signal.Signals) -> list[Action]:
        if signum not in (signal.SIGUSR1, signal.SIGUSR2):
            self.suspended = signum is signal.SIGSTOP
        actions: list[Action] = []
        if signum in _ENDING:
            if not self._has_started:
                return [EndJob()]
            while self._unstarted:
                plan, local_rank, _ = self._unstarted.pop()
                actions.append(m.Exited(plan.first + plan.ranks[local_rank], -signum, "unused", 0, False))
        return [*actions, SignalRanks(signum), *self._start_more()]

    def _start_more(self) -> list[Action]:
        actions: list[Action] = []
        while self._unstarted and self._starting < _STARTS_AHEAD and not self.suspended:
            self._starting += 1
            self._has_started = True
            actions.append(self._unstarted.popleft())
        return actions
