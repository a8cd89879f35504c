"""The state of one call on a world's ranks, with no I/O: who has replied, and whether the others ever can.

After a failure or an interrupt, the ranks that are still out are checked over and over. They are stuck only if all of
them wait in MPI through several checks in a row: while any one works, it may yet release the others.
"""

from mpj.core.ranges import named
from mpj.rank.calls import wire

CHECKS = 3  # each takes a second
_FIRST_CHECK = 0.25  # most ranks that fail do so together, and then nobody need be checked


class CallProgress:
    def __init__(self, size: int) -> None:
        self.pending = set(range(size))
        self.replies: dict[int, wire.Message] = {}
        self.failed: list[int] = []  # the ranks that have raised, the first one first
        self.interrupted = False
        self.cut_short: dict[int, object] = {}  # the stacks of threads whose MPI call an interrupt has left half done
        self.next_check: float | None = None  # None while one is under way, or none is needed
        self._stuck_checks = self._busy_checks = 0

    @property
    def is_stuck(self) -> bool:
        return bool(self.pending and self._stuck_checks >= CHECKS) or bool(self.cut_short and self._has_settled)

    @property
    def left_behind(self) -> set[int]:
        """The ranks for whose sake the world must end, if the wait stops now."""
        return set(self.cut_short or self.pending)

    @property
    def _has_settled(self) -> bool:
        return not self.pending or bool(self._stuck_checks or self._busy_checks)

    def replied(self, rank: int, reply: wire.Message, now: float) -> None:
        self.pending.discard(rank)
        self.replies[rank] = reply
        self._stuck_checks = 0
        if reply.kind == "raised":
            self._watch(now)
            self.failed.append(rank)
            if mpi_stack := reply.fields[3]:
                self.cut_short[rank] = mpi_stack

    def interrupt(self, now: float) -> None:
        self._watch(now)
        self.interrupted = True
        self._busy_checks = 0

    def check_is_due(self, now: float) -> bool:
        """If so, it counts as under way."""
        if due := bool(self.pending) and self.next_check is not None and now >= self.next_check:
            self.next_check = None
        return due

    def checked(self, waiting: list[int], now: float) -> bool:
        """Take the result of a check. True when it is time to tell the user why the call goes on."""
        self.next_check = now
        if self.pending.issubset(waiting):
            self._stuck_checks += 1
            return False
        self._stuck_checks = 0
        self._busy_checks += 1
        return self._busy_checks == CHECKS

    @property
    def first_failure(self) -> int:
        """Of the ranks that raised what the first one did, the lowest, so that the choice is not left to a race."""
        return min(self._alike())

    def cause(self, hosts: list[str]) -> str:
        if self.interrupted:
            return "interrupted"
        rank, alike = self.first_failure, self._alike()
        text = f"rank {rank} on {hosts[rank]} raised {self.replies[rank].fields[0]}"
        if len(alike) > 1:
            text += f"; the same for {named('rank', sorted(set(alike) - {rank}))}"
        if others := sorted(set(self.failed) - set(alike)):
            text += f"; {named('rank', others)} raised something else"
        return text

    def _alike(self) -> list[int]:
        return [rank for rank in self.failed if self.replies[rank].fields[0] == self.replies[self.failed[0]].fields[0]]

    def _watch(self, now: float) -> None:
        if not (self.failed or self.interrupted):
            self.next_check = now + _FIRST_CHECK
