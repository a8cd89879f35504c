"""What earlier runs of a program have shown about its imports: a file in the cache, and only ever a hint.

Format 1 is a marshalled dict behind its own digest. A file that is damaged, or cannot be written, costs only time.
"""

from __future__ import annotations

import marshal
import os
import sys

from ...host import linux
from .. import protocol
from . import installation
from .scan import ASSIGNS, PROCESS, ExecutionOrder, summarise
from .units import INSTALLED, Unit, propagate, renumbered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Collection

_MOST_FILES = 500
_MOST_UNUSED_SECONDS = 0.05  # seconds of imports that a run did not need, past which they are forgotten


class Profile:
    def __init__(self, folder: str, key: object, rank_variables: Collection[str]) -> None:
        self.path = os.path.join(folder, installation.digest(key).hex()) if folder else ""
        self._rank_variables = rank_variables
        folders = filter(installation.is_installed, sys.path)
        listings = [sorted(set(linux.names_in(entry or ".")) - {"__pycache__"}) for entry in folders]
        self._installation = installation.digest(listings)
        self.load()

    def forget(self) -> None:
        self.version = b""  # new whenever a run has shown something new; none if nothing is known
        self.units: list[Unit] = []
        self.refused: dict[str, tuple[str, int | None]] = {}  # why, and for which stamp; None is for any
        self._sources: dict[str, dict[str, Any]] = {}  # the user's modules
        self._courses: list[tuple[int, ExecutionOrder]] = []
        self._reasons: dict[int, str] | None = None

    def is_current(self) -> bool:
        """Whether neither the file nor the user's sources have changed since it was read."""
        sources = [(source["path"], source["version"]) for source in self._sources.values()]
        return all(installation.version(path) == known for path, known in [(self.path, self._file), *sources])

    def load(self) -> None:
        self.forget()
        self._file = installation.version(self.path)
        try:
            with open(self.path, "rb") as file:
                check, content = file.read(8), file.read()
        except OSError:
            return
        stored = marshal.loads(content) if check == installation.checksum(content) else None
        if not stored or stored["installation"] != self._installation:
            return
        self._sources, self.refused = stored["sources"], stored["refused"]
        edited = self._scan()
        if not _only_adds_imports(stored["course"], self._course()):
            self._sources, self._courses = {}, []
        else:
            self.version, self.units = stored["version"], list(map(Unit.of, stored["units"]))
            if edited:
                self.save()

    def save(self) -> None:
        stored = {
            "installation": self._installation,
            "course": self._course(),
            "version": self.version,
            "units": [unit.record() for unit in self.units],
            "sources": self._sources,
            "refused": self.refused,
        }
        content, self._reasons = marshal.dumps(stored), None
        _store(self.path, installation.checksum(content) + content)
        self._file = installation.version(self.path)

    def refuse(self, names: list[str], why: str) -> None:
        """Never share these nested imports, outermost first, of which the last has side effects. One may be a path."""
        stamps = {unit.name: unit.stamp for unit in self.units}
        for name in names:
            self.refused[name] = why if name == names[-1] else f"needs {names[-1]}", stamps.get(name)
        self.save()

    def confirm(self, loaded: list[Unit]) -> None:
        """Record that these units were imported before the fork without side effects, and need fewer checks now."""
        patched = {unit.name: unit.patched for unit in loaded}
        unconfirmed = [unit for unit in self.units if unit.patched is None and unit.name in patched]
        for unit in unconfirmed:
            unit.patched, unit.digests = patched[unit.name], {}
        if unconfirmed:
            self.save()

    def reasons(self) -> dict[int, str]:
        """The reason against sharing each unshareable unit, by position."""
        if self._reasons is not None:
            return self._reasons
        reasons = {}
        for position, unit in enumerate(self.units):
            why, stamp = self.refused.get(unit.name, ("", None))
            why = unit.harm or (why if stamp in (None, unit.stamp) else "") or self._change_before(position)
            if why:
                reasons[position] = why
        self._reasons = propagate(self.units, reasons)
        return self._reasons

    def learn(self, reports: list[dict[str, Any]], complete: bool) -> None:
        """Merge the ranks' reports. Unless the run was `complete`, imports that it did not reach are kept."""
        units: list[Unit] = []
        sources: dict[str, dict[str, Any]] = {} if complete else dict(self._sources)
        for report in reports:
            before = _add_new(units, report.get("units", []))
            for name, (path, start) in report.get("sources", {}).items():
                sources.setdefault(
                    name, {**self._sources.get(name, {}), "path": path, "start": min(start, before or start)}
                )
        if not (complete and units):
            fresh, units = units, list(self.units)
            _add_new(units, fresh)
        refused = {name: (why, None) for report in reports for name, why in report.get("refused", {}).items()}
        is_new = sources.keys() != self._sources.keys() or not refused.items() <= self.refused.items()
        if units and sources.keys() != self._sources.keys():
            self._sources = sources
            self._scan()
        self._drop_unexplained_variables(units)
        if units and (is_new or _differs(self.units, units)):
            self.version, self.units, self._sources = os.urandom(8), units, sources
            self.refused.update(refused)
            self.save()

    def knows(self, sources: Collection[str]) -> bool:
        return bool(self.version) and sources == self._sources.keys()

    def mentioned(self) -> set[str]:
        """The strings in those lines of the program that may change a setting."""
        return {text for _, course in self._courses for text in course.strings}

    def _drop_unexplained_variables(self, units: list[Unit]) -> None:
        """Unshare units that follow a variable set by no constant or harmless import: it may differ, or be secret."""
        explained = self.mentioned()
        explained.update(name for unit in units if not unit.harm for name in unit.env_changes)
        for unit in units:
            if unexplained := unit.env.keys() - explained:
                unit.harm = unit.harm or f"comes after a change to {min(unexplained)}"
                unit.env, unit.libraries = {}, []
            if unit.harm:
                unit.env_changes = {}

    def _scan(self) -> bool:
        """Bring the summaries of the user's files up to date. True if any had changed."""
        edited = False
        for name, source in self._sources.items():
            if "summary" not in source or source["version"] != installation.version(source["path"]):
                source["version"], edited = installation.version(source["path"]), True
                package = name if source["path"].endswith("__init__.py") else name.rpartition(".")[0]
                source["summary"] = summarise(_source_of(source["path"]), package)
        summaries = {name: source["summary"] for name, source in self._sources.items()}
        self._courses, reached = [], set()
        for name, source in sorted(self._sources.items(), key=lambda item: item[1]["start"]):
            if name not in reached:
                self._courses.append((source["start"], course := ExecutionOrder(summaries, name)))
                reached |= course.reached
        return edited

    def _course(self) -> list[list[object]]:
        """For each module that runs: its imports and constant settings, after the variables that those mention."""
        standard = set(getattr(sys, "stdlib_module_names", ())) - self._sources.keys()
        found = []
        for _, course in self._courses:
            names = [text for text in course.strings if text.isidentifier() and not protocol.is_per_job(text)]
            order = [
                item for item in course.order if not isinstance(item, str) or item.partition(".")[0] not in standard
            ]
            found.append([installation.digest([os.environ.get(name) for name in names]), *order])
        return found

    def process_change_before(self, position: int) -> str:
        """Why not even the unit's native libraries can be loaded before the fork, or "" if they can."""
        for course in (course for start, course in self._courses if start <= position):
            for name in course.strings:
                if name in self._rank_variables or protocol.is_per_job(name):
                    return f"may come after a setting made from {name}"
            if (ASSIGNS, PROCESS) in course.before.get(self.units[position].asked or "", course.changed):
                return "may come after a change to the variables, folder or CPUs"
        return ""

    def _change_before(self, position: int) -> str:
        unit = self.units[position]
        for course in (course for start, course in self._courses if start <= position):
            for kind, package in sorted(course.before.get(unit.asked or "", course.changed)):
                # A library's own late imports do not depend on the calls that it has been given.
                if package in unit.needs and (kind == ASSIGNS or (unit.asked and self._takes_settings(package))):
                    return f"may come after a change to {package}"
        return self.process_change_before(position)

    def _takes_settings(self, package: str) -> bool:
        return package == "random" or any(unit.top == package and unit.kind == INSTALLED for unit in self.units)


def _only_adds_imports(old: list[list[object]], new: list[list[object]]) -> bool:
    """Whether an edit has only appended imports, in which case the profile still holds."""
    return len(old) == len(new) and all(
        after[: len(before)] == before and all(isinstance(item, str) for item in after[len(before) :])
        for before, after in zip(old, new)
    )


def _add_new(units: list[Unit], others: list[Unit]) -> int:
    """Append those of `others` whose names are new. Returns how many units there were."""
    names, before = {unit.name for unit in units}, len(units)
    positions = [position for position, unit in enumerate(others) if unit.name not in names]
    for position, end in zip(positions, renumbered([unit.end for unit in others], positions, before)):
        others[position].end = end
        units.append(others[position])
    return before


def _differs(old: list[Unit], new: list[Unit]) -> bool:
    """Whether a run has shown something new. How modules fall into units does not count: it varies by chance."""
    known, seen = _outline(old), _outline(new)
    unused = {unit.name for unit in old} - {fact[0] for fact in seen}
    return not seen <= known or sum(unit.seconds for unit in old if unit.name in unused) > _MOST_UNUSED_SECONDS


def _outline(units: list[Unit]) -> set[tuple[object, ...]]:
    set_by_imports = {pair for unit in units for pair in unit.env_changes.items()}
    return {
        (name, stamp, unit.harm, frozenset(unit.env.items() - set_by_imports), *unit.rc.items())
        for unit in units
        for name, stamp in (unit.stamps or {unit.name: 0}).items()
    }


def _source_of(path: str) -> bytes:
    """A file's source, or the text of a -c program. What is no source, such as compiled code, will not parse."""
    if path.endswith(".so"):
        return b""
    if path.startswith("-c "):
        return os.fsencode(path[3:])
    try:
        with open(path, "rb") as file:
            return file.read() if os.path.isfile(path) else b"\0"
    except OSError:
        return b""


def _store(path: str, content: bytes) -> None:
    """Write a profile atomically. If the folder is full, remove the oldest profiles first."""
    folder, partial = os.path.dirname(path), f"{path}.{os.urandom(4).hex()}"
    try:
        if not os.path.exists(path):
            os.makedirs(folder, 0o700, exist_ok=True)
            paths = [os.path.join(folder, name) for name in os.listdir(folder)]
            for old in sorted(paths, key=os.path.getmtime)[: -_MOST_FILES // 2] if len(paths) >= _MOST_FILES else ():
                os.unlink(old)
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        os.replace(partial, path)
    except OSError:
        try:
            os.unlink(partial)
        except OSError:
            return
