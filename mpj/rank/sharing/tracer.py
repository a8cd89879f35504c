"""Divide a process's imports into units, and find what each depends on and changes.

It replaces two functions of importlib, since a finder on sys.meta_path could be seen and displaced by the program.
"""

from __future__ import annotations

import _thread
import os
import sys
import time

from .. import protocol
from ..hooks.frames import as_importlib_frame
from . import effects, fingerprint, installation
from .import_monitor import ImportMonitor
from .patches import Snapshot
from .units import INSTALLED, MPI, OWN, STANDARD, Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable, Collection

bootstrap: Any = sys.modules["_frozen_importlib"]
_find_and_load, _load_unlocked = bootstrap._find_and_load, bootstrap._load_unlocked
INPUTS = ""  # among a unit's digests, that of the variables and files that it read
_PLAIN_LOADERS = ("_frozen_importlib", "importlib", "zipimport")


def has_plain_loader(spec: ModuleSpec) -> bool:
    return str(getattr(spec.loader, "__module__", "")).startswith(_PLAIN_LOADERS)


def variables() -> dict[bytes, bytes]:
    """A copy of the environment, read in a way that the import monitor does not see."""
    return dict(os.environ._data)  # type: ignore[attr-defined]


def differences(old: dict[bytes, bytes], new: dict[bytes, bytes]) -> dict[str, str | None]:
    names = {name for name, _ in old.items() ^ new.items()} if old != new else ()
    changes = {os.fsdecode(name): os.fsdecode(new[name]) if name in new else None for name in sorted(names)}
    return {name: value for name, value in changes.items() if not protocol.is_per_job(name)}


class _ActiveUnit:
    """A unit whose import is in progress, and the state of the process when it began."""

    def __init__(self, unit: Unit, checked: bool) -> None:
        self.unit = unit
        self.state = effects.process_state() if checked else None
        self.variables = variables()
        self.snapshots: dict[str, Snapshot] = {}


class Tracer:
    """The base of Observer and Loader, which act on each unit through `began`, `ended` and `load_mpi`."""

    def __init__(self, rank_variables: Collection[str]) -> None:
        self.units: list[Unit] = []
        self.monitor = ImportMonitor(rank_variables, self.mark_unshareable)
        self.first_variables = variables()
        self.sources: dict[str, tuple[str, int]] = {}  # the user's modules: the file, and how many units came before
        self._stack: list[_ActiveUnit] = []
        self._thread = _thread.get_ident()
        self.known_modules: set[str] = set()  # those that the units under way have not loaded

    def install(self) -> None:
        bootstrap._find_and_load, bootstrap._load_unlocked = self._find_and_load, self._load

    def uninstall(self) -> None:
        bootstrap._find_and_load, bootstrap._load_unlocked = _find_and_load, _load_unlocked

    @property
    def in_progress(self) -> list[Unit]:
        return [active.unit for active in self._stack]

    def is_importing(self) -> bool:
        """Whether this thread is inside a unit."""
        return bool(self._stack) and _thread.get_ident() == self._thread

    def mark_unshareable(self, why: str) -> None:
        if self._stack:
            self._stack[-1].unit.harm = self._stack[-1].unit.harm or why

    @as_importlib_frame
    def _find_and_load(self, name: str, import_: Any) -> Any:
        try:
            module = _find_and_load(name, import_)
        except ModuleNotFoundError as error:
            if self._stack and error.name == name and "." not in name:
                self._stack[-1].unit.missing.add(name)
            raise
        self._uses(name)
        return module

    @as_importlib_frame
    def _load(self, spec: ModuleSpec) -> Any:
        name = spec.name
        if _thread.get_ident() != self._thread or name.startswith("_mpj."):
            return _load_unlocked(spec)
        top, kind = name.partition(".")[0], installation.kind_of(spec)
        if kind == OWN:
            self.own_module(spec)
            return _load_unlocked(spec)
        is_new = not self._stack or self._stack[-1].unit.top != top or name == MPI
        unit = self._begin(Unit(name, kind)) if is_new else self._stack[-1].unit
        if name == MPI and spec.origin:  # the monitor is off while MPI starts
            self.monitor.versions[spec.origin] = installation.version(spec.origin)
        if spec.has_location and not has_plain_loader(spec):
            self.mark_unshareable("is loaded by an import hook")
        try:
            module = self.load_mpi(unit, lambda: _load_unlocked(spec)) if name == MPI else _load_unlocked(spec)
            unit.loaded.append(name)
            self.monitor.module_loaded(name)
            return module
        except BaseException:
            unit.failed = unit.failed or is_new
            raise
        finally:
            if is_new:
                self._end()

    def asked(self, name: str) -> str | None:
        """The value of `Unit.asked` for an import of `name` that begins now."""
        if self._stack:
            return self._stack[0].unit.asked
        frame = sys._getframe()
        while frame.f_back and (
            "importlib" in frame.f_code.co_filename or frame.f_globals.get("__package__") == __package__
        ):
            frame = frame.f_back
        return name if frame.f_globals.get("__name__") in ("__main__", *self.sources) else None

    def own_module(self, spec: ModuleSpec) -> None:
        unit = Unit(spec.name, OWN)
        unit.harm, unit.end = "is the program's own", len(self.units) + 1
        self.sources[spec.name] = spec.origin or "", len(self.units)
        self.units.append(unit)
        if self._stack:
            self.mark_unshareable(f"imports {spec.name}, which {unit.harm}")

    def _uses(self, name: str) -> None:
        """Record that the current unit imports a module that is already loaded."""
        if self.is_importing():
            active = self._stack[-1]
            active.unit.needs.add(top := name.partition(".")[0])
            unit = active.unit
            may_patch = top != unit.top and unit.kind == INSTALLED and (unit.patched is None or name in unit.patched)
            if may_patch and name not in active.snapshots and Snapshot.supports(name):
                active.snapshots[name] = Snapshot(sys.modules[name])

    def _watch_uses(self, on: bool) -> None:
        """Intercept `ModuleSpec._initializing`: importing a loaded module calls no Python code, but reads that."""

        def get(spec: Any) -> Any:
            if spec.name in sys.modules:
                self._uses(spec.name)
            return vars(spec).get("_initializing", False)

        if on:
            bootstrap.ModuleSpec._initializing = property(
                get, lambda spec, value: vars(spec).update(_initializing=value)
            )
        else:
            del bootstrap.ModuleSpec._initializing

    def _begin(self, unit: Unit) -> Unit:
        outermost = not self._stack
        if outermost:
            self.known_modules = set(sys.modules)
            self.monitor.start()
            self._watch_uses(True)
            unit.seconds = -time.monotonic()
        else:
            self.pause()
            self._stack[-1].unit.needs.add(unit.top)
        self.monitor.unit = None
        unit.asked, unit.patched = self.asked(unit.name), []
        self.units.append(unit)
        self._stack.append(active := _ActiveUnit(unit, checked=outermost or unit.kind != STANDARD))
        unit.env = differences(self.first_variables, active.variables)
        self.began(unit)
        self.monitor.unit = unit
        return unit

    def pause(self) -> None:
        """Record what the current unit has changed so far, before a nested one runs."""
        active = self._stack[-1]
        self.monitor.check_generators()
        now = variables()
        active.unit.env_changes.update(differences(active.variables, now))
        active.variables = now
        for snapshot in active.snapshots.values():
            active.unit.patches += snapshot.take_changes()

    def _end(self) -> None:
        active = self._stack[-1]
        unit = active.unit
        self.pause()
        self.monitor.unit = None
        if active.state and unit.name != MPI:
            self._compare_state(active)
        unit.end = len(self.units)
        unit.stamps = {name: self._stamp(name) for name in unit.loaded if unit.kind == INSTALLED}
        self.monitor.unit = unit
        self.ended(unit)
        self._stack.pop()
        if self._stack:
            self.resume()
            return
        self._watch_uses(False)
        unit.seconds += time.monotonic()
        self.monitor.stop(self._claim_modules(unit))

    def resume(self) -> None:
        """Go back to the outer unit, without attributing to it what has changed since `pause`."""
        active = self._stack[-1]
        active.variables = variables()
        for snapshot in active.snapshots.values():
            snapshot.take_changes()
        self.monitor.unit = active.unit

    def _compare_state(self, active: _ActiveUnit) -> None:
        for why, value in effects.process_state().items():
            if active.state and value != active.state[why]:
                self.mark_unshareable(why)
                active.unit.harm = active.unit.harm or why

    def run_unmonitored(self, action: Callable[[], Any]) -> Any:
        """Run the start of MPI, which each rank does for itself, without charging it to the imports in progress."""
        unit, self.monitor.unit = self.monitor.unit, None
        for active in self._stack:
            if active.state and active.unit.name != MPI:
                self._compare_state(active)
        try:
            return action()
        finally:
            for active in self._stack:
                active.state = active.state and effects.process_state()
            self.monitor.unit = unit

    def _stamp(self, name: str) -> int:
        """The mtime plus size of a module's file, which is equal on nodes with their own copies of an installation."""
        spec = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
        return sum((self.monitor.versions.get(getattr(spec, "origin", "")) or ())[2:])

    def _claim_modules(self, outermost: Unit) -> list[Any]:
        """Assign the new modules to units, and return them. One added by hand goes to its package's last unit."""
        units = self.units[self.units.index(outermost) :]
        owners = {name: unit for unit in units for name in unit.loaded}
        by_top = {unit.top: unit for unit in units}
        new = [name for name in list(sys.modules) if name not in self.known_modules and not name.startswith("_mpj.")]
        for name in new:
            (owners.get(name) or by_top.get(name.partition(".")[0], outermost)).modules[name] = sys.modules[name]
        return [sys.modules[name] for name in new]

    def digests(self, unit: Unit) -> dict[str, bytes]:
        if unit.kind != INSTALLED or unit.name == MPI:
            return {}
        environ = variables()
        files = [(path, version[2:]) for path, version in unit.files.items() if version and path not in sys.path]
        inputs = [environ.get(os.fsencode(name)) for name in sorted(unit.variables)], sorted(files)
        digests = {name: fingerprint.of(name, self.monitor.is_renewed, name in unit.may_vary) for name in unit.loaded}
        return {INPUTS: installation.digest(inputs), **digests}

    def began(self, unit: Unit) -> None:
        raise NotImplementedError

    def ended(self, unit: Unit) -> None:
        raise NotImplementedError

    def load_mpi(self, unit: Unit, load: Callable[[], Any]) -> Any:
        raise NotImplementedError
