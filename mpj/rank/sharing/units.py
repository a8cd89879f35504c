"""The record of one import, and which imports depend on which. No I/O."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patches import Patch

MPI = "mpi4py.MPI"
STANDARD, INSTALLED, OWN = "standard", "installed", "own"


class Unit:
    """The import of a module, with the modules of the same top-level package that it loads on the way.

    Units are kept in a list, in the order in which they began. A unit depends on every unit of a package in `needs`
    that began before its own `end`, which includes the units nested in it.
    """

    # A profile stores these under their attribute names. The other attributes describe one process.
    _STORED = "name kind end needs harm failed asked env env_changes rc stamps digests libraries patched seconds"

    def __init__(self, name: str, kind: str) -> None:
        self.name = name
        self.top = name.partition(".")[0]
        self.kind = kind
        self.end = 0
        self.needs = {self.top}
        self.harm = ""  # the side effect that prevents sharing it, such as "starts a thread"
        self.failed = False  # it raised, as a broken optional dependency does
        self.asked: str | None = None  # what the program's own code was importing; None if a library's was
        self.env: dict[str, str | None] = {}  # how the variables differed from the rank's first ones as it began
        self.env_changes: dict[str, str | None] = {}  # that it made
        self.rc: dict[str, object] = {}  # mpi4py.rc, for mpi4py.MPI
        self.stamps: dict[str, int] = {}  # the mtime plus size of each module's file
        self.digests: dict[str, bytes] = {}  # each module's fingerprint, until another process has confirmed it
        self.libraries: list[str] = []  # the files of native code that it loaded
        self.patched: list[str] | None = None  # other packages' modules that it changes; None until that is known
        self.seconds = 0.0  # that it took, if it was nested in no other

        self.loaded: list[str] = []
        self.modules: dict[str, Any] = {}
        self.missing: set[str] = set()  # top-level modules that it looked for in vain
        self.files: dict[str, Any] = {}  # versions of what it looked at outside the installation
        self.variables: set[str] = set()  # that its Python code read
        self.lists_variables = False
        self.patches: list[Patch] = []
        self.deferred: list[tuple[Any, Any, Any]] = []  # calls of atexit.register and os.register_at_fork
        self.may_vary: set[str] = set()  # its modules that have read the pid, all variables or entropy
        self.generators: list[Any] = []  # that were seeded from the system's entropy

    @property
    def stamp(self) -> int:
        return sum(self.stamps.values())

    def record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._STORED.split()}

    @classmethod
    def of(cls, record: dict[str, Any]) -> Unit:
        unit = cls(record["name"], record["kind"])
        vars(unit).update(record)
        return unit


def renumbered(ends: list[int], positions: list[int], before: int) -> list[int]:
    """The new `end` of each unit at these ascending `positions`, once they are appended to `before` other units."""
    new = []
    for place, position in enumerate(positions):
        end = place
        while end < len(positions) and positions[end] < ends[position]:
            end += 1
        new.append(before + end)
    return new


def closure(units: list[Unit], ends: list[int], positions: dict[str, list[int]], first: int) -> list[int]:
    """The position `first` and its transitive dependencies among `positions`, which is keyed by package."""
    found, queue = {first}, [first]
    searched: dict[str, int] = {}
    for current in queue:
        for top in positions.keys() & units[current].needs:
            if searched.get(top, 0) < (end := ends[current]):
                searched[top] = end
                more = [position for position in positions[top] if position < end and position not in found]
                found.update(more)
                queue += more
    return sorted(found)


def propagate(units: list[Unit], reasons: dict[int, str]) -> dict[int, str]:
    """Add to `reasons`, which is by position, a reason for each unit that depends on one in it."""
    reasons = dict(reasons)
    while True:
        earliest = {units[position].top: position for position in sorted(reasons, reverse=True)}
        count = len(reasons)
        for position, unit in enumerate(units):
            causes = [earliest[top] for top in unit.needs & earliest.keys() if earliest[top] < unit.end]
            if causes and position not in reasons:
                reasons[position] = f"needs {units[min(causes)].name}"
        if len(reasons) == count:
            return reasons
