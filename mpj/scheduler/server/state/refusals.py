"""Tell a node that can start no job from a job that can start nowhere, and set such a node aside for a while."""

from dataclasses import dataclass, field

_ENOUGH = 3  # jobs in a row
_FIRST_SECONDS, _MOST_SECONDS = 30, 600


@dataclass
class _Record:
    reasons: dict[int, str] = field(default_factory=dict)  # by job, oldest first
    last: float = 0


class Refusals:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}  # by node

    def add(self, node: str, job: int, reason: str, now: float) -> None:
        record = self._records.setdefault(node, _Record())
        record.reasons[job], record.last = reason, now
        if len(record.reasons) > 100:
            del record.reasons[next(iter(record.reasons))]

    def retract(self, job: int) -> None:
        """The fault is probably the job's own."""
        for record in self._records.values():
            record.reasons.pop(job, None)

    def started(self, node: str, when: float) -> None:
        if node in self._records and when > self._records[node].last:
            self.forget(node)

    def forget(self, node: str) -> None:
        self._records.pop(node, None)

    def set_aside(self, node: str, now: float) -> str:
        """Why the node is to get no job now, or an empty string. Each further refusal doubles the time."""
        if not (record := self._records.get(node)) or (count := len(record.reasons)) < _ENOUGH:
            return ""
        if now > record.last + min(_FIRST_SECONDS * 2 ** (count - _ENOUGH), _MOST_SECONDS):
            return ""
        return (
            f"it is set aside, since {count} jobs in a row could not start; the last: {[*record.reasons.values()][-1]}"
        )
