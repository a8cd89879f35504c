"""Which jobs wait for others to end, and what each end means for them. It does no I/O.

A job awaits ids as users write them: `7` for a job or a whole array, and `7_3` for one task. The tasks of an array
await the same ids, so they are entered once, under the array's number.
"""

from collections.abc import Iterable


class Dependencies:
    def __init__(self) -> None:
        self._awaited: dict[int, dict[str, bool]] = {}  # by dependent: each id, and whether it must succeed
        self._dependents: dict[str, set[int]] = {}  # by id

    def add(self, dependent: int, awaited: str, must_succeed: bool) -> None:
        ids = self._awaited.setdefault(dependent, {})
        ids[awaited] = must_succeed or ids.get(awaited, False)
        self._dependents.setdefault(awaited, set()).add(dependent)

    def awaited(self, dependent: int) -> Iterable[str]:
        return self._awaited.get(dependent, ())

    def remove(self, dependent: int) -> None:
        for awaited in self._awaited.pop(dependent, ()):
            self._dependents[awaited].discard(dependent)

    def failed(self, awaited: str) -> list[int]:
        """The job has failed, or one task of the array. Removes and returns the dependents that can now never run."""
        doomed = sorted(number for number in self._dependents.get(awaited, ()) if self._awaited[number][awaited])
        for dependent in doomed:
            self.remove(dependent)
        return doomed

    def ended(self, awaited: str) -> None:
        """The job has ended, or the last task of the array."""
        for dependent in self._dependents.pop(awaited, ()):
            del self._awaited[dependent][awaited]
            if not self._awaited[dependent]:
                del self._awaited[dependent]
