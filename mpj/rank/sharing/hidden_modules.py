"""Keep the modules that were imported before the fork out of sys.modules, until the rank itself imports them.

At that moment the rank checks that nothing has changed that the import could have depended on. If something has, it
takes the first way that gives a fresh interpreter's result: it imports pure Python anew; it goes on if no native code
names the variables that differ; it restarts if it has done nothing yet; or it stops, and says why.
"""

from __future__ import annotations

import _thread
import os
import sys

from ...host import linux
from .. import protocol
from ..hooks import import_hooks, mpi_settings
from ..hooks.frames import as_importlib_frame
from . import effects, installation, mpi, reseeding
from .tracer import bootstrap, differences, has_plain_loader, variables
from .units import MPI, STANDARD, Unit, closure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable, NoReturn

    from .observer import Observer

_ABSENT = object()
_PATH_FINDER = sys.modules["_frozen_importlib_external"].PathFinder


class HiddenModules:
    def __init__(self, units: list[Unit]) -> None:
        """Remove these units' modules from sys.modules, and undo their changes to other modules."""
        self._units = units
        self._ends = [unit.end for unit in units]
        self._path, self._folder = list(sys.path), os.getcwd()
        self._finders = list(sys.meta_path)
        self._positions = {name: position for position, unit in enumerate(units) for name in unit.modules}
        self._by_package: dict[str, list[int]] = {}
        self._bindings: list[list[tuple[Any, str, Any]]] = []  # of each unit's modules, in other units' packages
        for position, unit in enumerate(units):
            self._by_package.setdefault(unit.top, []).append(position)
            self._bindings.append(list(filter(None, (_binding(name, unit) for name in unit.modules))))
        self._env_changes = {pair for unit in units for pair in unit.env_changes.items()}
        for patch in sorted((patch for unit in units for patch in unit.patches), key=lambda patch: -patch.order):
            patch.undo()
        for namespace, name, _ in (binding for bindings in self._bindings for binding in bindings):
            del namespace[name]
        for name in self._positions:
            sys.modules.pop(name, None)
        self._lock = _thread.RLock()  # type: ignore[attr-defined, unused-ignore]

    def serve(self, observer: Observer | None, give_up: Callable[[str, str], NoReturn]) -> None:
        """Start to intercept a forked rank's imports. `give_up` gets a module that cannot be provided, and why."""
        self._observer, self._give_up = observer, give_up
        self._first_variables = variables()
        self._find_and_load = bootstrap._find_and_load
        if self._positions:
            bootstrap._find_and_load = self._import
            effects.track(True)

    @as_importlib_frame
    def _import(self, name: str, import_: Any) -> Any:
        if name in self._positions and name not in sys.modules:
            with self._lock:
                taken = self._other_finder(name) if name in self._positions else ""
                if name in self._positions:  # a finder may have imported it
                    self._reveal(name, taken)
        return self._find_and_load(name, import_)

    @as_importlib_frame
    def _reveal(self, name: str, taken: str) -> None:
        positions = closure(self._units, self._ends, self._by_package, self._positions[name])
        units = [self._units[position] for position in positions]
        if self._observer:
            self._observer.before_reveal()
        if self._is_valid(name, units, taken):
            self._drop(positions)
            self._show(positions, units)
            if self._observer:
                self._observer.record_shared(name, units, positions, self._ends)
            for unit in units:
                if unit.name == MPI:
                    self._start_mpi(unit)
        if self._observer:
            self._observer.after_reveal()

    def _show(self, positions: list[int], units: list[Unit]) -> None:
        modules = {name: module for unit in units for name, module in unit.modules.items()}
        sys.modules.update(modules)
        for position in positions:
            for namespace, name, module in self._bindings[position]:
                namespace[name] = module
        patches = sorted((patch for unit in units for patch in unit.patches), key=lambda patch: patch.order)
        for patch in patches:
            patch.redo()
        if patches and (warnings := sys.modules.get("warnings")):
            warnings._filters_mutated()
        reseeding.renew_modules(modules)
        for unit in units:
            protocol.merged(os.environ, unit.env_changes)
            reseeding.renew_generators(unit.generators)
            for function, args, kwargs in unit.deferred:
                function(*args, **kwargs)
        import_hooks.run_for_revealed(modules.keys() - {MPI})

    def _start_mpi(self, unit: Unit) -> None:
        def start() -> None:
            import_hooks.around_import(MPI, unit.modules[MPI], lambda module: mpi.start(module, unit.rc))

        effects.track(False)
        self._observer.run_unmonitored(start) if self._observer else start()

    def _drop(self, positions: list[int]) -> None:
        """Stop treating the units at these positions as hidden."""
        for position in positions:
            unit = self._units[position]
            self._by_package[unit.top].remove(position)
            for name in unit.modules:
                del self._positions[name]

    # Whether a shared import is what a fresh one would be

    def _is_valid(self, name: str, units: list[Unit], taken: str) -> bool:
        """Whether the shared import can be used. If not, it is dropped to be imported anew, or the rank gives up."""
        changed = self._changed_variables(units)
        certain = taken or self._other_modules(units) or _other_files(units) or _other_options(units)
        if not (
            certain or changed or self._other_folder() or any(p.conflicts() for unit in units for p in unit.patches)
        ):
            return True
        dropped = self._with_dependents(self._positions[name])
        if not any(self._units[position].libraries for position in dropped):
            self._drop(dropped)
            return False
        if certain or (certain := _first_read(changed, units)):
            self._give_up(name, certain)
        return True

    def _changed_variables(self, units: list[Unit]) -> set[str]:
        """The variables that differ from when these units were imported, apart from those that shared imports set."""
        now = differences(self._first_variables, variables())
        changed = set()
        for env in {id(unit.env): unit.env for unit in units}.values():
            changed |= {name for name, value in now.items() ^ env.items() if (name, value) not in self._env_changes}
        return changed

    def _other_modules(self, units: list[Unit]) -> str:
        """Describe any conflict with a module that the program has put in sys.modules, or earlier on sys.path."""
        folders = [entry for entry in sys.path if isinstance(entry, str)]
        folders = [entry for entry in folders if entry not in self._path or not installation.is_installed(entry)]
        nearby = set().union(*map(installation.modules_in, folders))
        for unit in units:
            for name in unit.modules.keys() & sys.modules.keys():
                if sys.modules[name] is not unit.modules[name] and name in unit.loaded and unit.kind != STANDARD:
                    return f"the program has its own {name} in sys.modules"
            for name in nearby & {unit.name, *unit.missing}:
                known = getattr(getattr(unit.modules.get(name), "__spec__", None), "origin", None)
                if (spec := installation.find(name)) and spec.origin != known:
                    return f"{spec.origin} would be imported as {name}"
        return ""

    def _other_finder(self, name: str) -> str:
        """Say so if a finder that the program has put first would refuse or replace a package of this import."""
        ahead = sys.meta_path[: sys.meta_path.index(_PATH_FINDER)] if _PATH_FINDER in sys.meta_path else sys.meta_path
        finders = [finder for finder in ahead if finder not in self._finders and hasattr(finder, "find_spec")]
        positions = closure(self._units, self._ends, self._by_package, self._positions[name]) if finders else []
        for unit in [self._units[position] for position in positions]:
            if unit.name == unit.top and unit.name in unit.modules:
                known = getattr(unit.modules[unit.name], "__spec__", None)
                if known and any(_takes_over(finder, known) for finder in finders):
                    return f"a finder on sys.meta_path has taken over {unit.name}"
        return ""

    def _other_folder(self) -> bool:
        try:
            return os.getcwd() != self._folder
        except OSError:
            return True

    def _with_dependents(self, first: int) -> list[int]:
        """The position `first`, and those of all hidden units that depend on its unit."""
        dropped = {first}
        hidden = [position for positions in self._by_package.values() for position in positions]
        while True:
            earliest = {self._units[position].top: position for position in sorted(dropped, reverse=True)}
            more = {
                position
                for position in hidden
                if any(earliest[top] < self._ends[position] for top in earliest.keys() & self._units[position].needs)
            }
            if more <= dropped:
                return sorted(dropped)
            dropped |= more


def _takes_over(finder: Any, known: ModuleSpec) -> bool:
    try:
        spec = finder.find_spec(known.name, None, None)
    except Exception:
        return True
    return bool(spec) and not (spec.origin == known.origin and has_plain_loader(spec))


def _binding(name: str, unit: Unit) -> tuple[Any, str, Any] | None:
    parent, _, attribute = name.rpartition(".")
    namespace = getattr(sys.modules.get(parent), "__dict__", {}) if parent not in unit.modules else {}
    module = unit.modules[name]
    return (namespace, attribute, module) if namespace.get(attribute, _ABSENT) is module else None


def _other_files(units: list[Unit]) -> str:
    stale = (path for unit in units for path, known in unit.files.items() if not installation.is_current(path, known))
    return next((f"{path} has changed" for path in stale), "")


def _other_options(units: list[Unit]) -> str:
    """Say so if mpi4py.rc has changed. If mpi4py is still hidden, so are the options that packages set in it."""
    for unit in units:
        if unit.name == MPI and "mpi4py" in sys.modules and mpi_settings.options() != unit.rc:
            return "mpi4py.rc has changed"
    return ""


def _first_read(changed: set[str], units: list[Unit]) -> str:
    """Name a changed variable that these units may have read, or return "".

    C code may put a name together, so the libraries are searched for what follows its first word.
    """
    read = {name for unit in units for name in unit.variables & changed}
    if any(unit.lists_variables for unit in units):
        read |= {name for name in changed if name.partition("_")[0].lower() in {unit.top.lower() for unit in units}}
    if changed and not read and any(unit.libraries for unit in units):
        endings = {os.fsencode(name.partition("_")[2] or name) + b"\0": name for name in changed}
        libraries = [path for path in linux.Process(os.getpid()).files() if ".so" in path]
        read = {endings[ending] for path in libraries for ending in effects.names_in_library(path, endings)}
    return f"{min(read)} has changed" if read else ""
