"""Recording, in a real rank, what the program imports and what each import does."""

from __future__ import annotations

import _imp
import os
import sys
import time

from ..hooks import mpi_settings
from ..hooks.frames import as_importlib_frame
from . import effects, installation, mpi
from .tracer import Tracer, bootstrap, differences, variables
from .units import INSTALLED, Unit, renumbered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable, Collection

_create_dynamic = _imp.create_dynamic


class Observer(Tracer):
    def __init__(self, rank_variables: Collection[str], refused: Collection[str]) -> None:
        """The units named in `refused` are known to be unshareable, and are not fingerprinted."""
        super().__init__(rank_variables)
        self._refused = refused
        self._shared: dict[int, int] = {}  # the position of each shared unit in the keeper's list, by that in ours
        self._began = time.time_ns()

    def install(self) -> None:
        super().install()
        _imp.create_dynamic = self._create_extension

    @as_importlib_frame
    def _create_extension(self, spec: ModuleSpec, *rest: Any) -> Any:
        """Record an extension loaded with no import, as by petsc4py.init(). Its libraries can still be shared."""
        module = _create_dynamic(spec, *rest)
        by_hand = spec.name not in bootstrap._module_locks and not self.in_progress
        if by_hand and spec.origin and installation.is_installed(spec.origin) and mpi.linked(spec.origin):
            self.units.append(unit := Unit(spec.name, INSTALLED))
            unit.harm, unit.end, unit.libraries = "is loaded by hand", len(self.units), [spec.origin]
            unit.env = differences(self.first_variables, variables())
        return module

    def report(self, main: str | None) -> dict[str, Any]:
        """The record for the keeper. `main` is the program's file, and a shared unit is given by its position there."""
        units = [
            (self._shared[position], unit.end, unit.asked) if position in self._shared else unit.record()
            for position, unit in enumerate(self.units)
        ]
        sources = {name: source for name, source in self.sources.items() if source[0]}
        if main and not installation.is_installed(main):
            sources["__main__"] = main, 0
        return {"units": units, "sources": sources}

    def began(self, unit: Unit) -> None:
        monitoring = getattr(sys, "monitoring", None)
        if sys.gettrace() or sys.getprofile() or (monitoring and any(map(monitoring.get_tool, range(6)))):
            unit.harm = "is imported under a tracer"

    def ended(self, unit: Unit) -> None:
        for path, version in unit.files.items() if unit.kind == INSTALLED else ():
            if isinstance(version, tuple) and version[1:] >= (self._began - 20_000_000,) and path not in sys.path:
                unit.harm = unit.harm or f"reads {os.path.basename(path)}, which changes as the job runs"
        if not (unit.harm or unit.failed or unit.name in self._refused):
            unit.digests = self.digests(unit)
        self.monitor.unit = None
        unit.libraries = [path for path in unit.libraries if mpi.linked(path)]
        unit.patched = None

    def load_mpi(self, unit: Unit, load: Callable[[], Any]) -> Any:
        unit.rc = mpi_settings.options()
        unit.harm = unit.harm or mpi.why_unshareable(unit.rc)
        if any(mpi.has_started(path) for other in self.units if other.end for path in other.libraries):
            unit.harm = unit.harm or "comes after another library has started MPI"
        effects.track(False)
        module = self.run_unmonitored(load)
        unit.libraries.append(module.__file__)
        return module

    # Called as hidden units are revealed, which may happen inside the import of a package that is not shared

    def before_reveal(self) -> None:
        if self.is_importing():
            self.pause()
            self.monitor.unit = None

    def record_shared(self, name: str, units: list[Unit], positions: list[int], ends: list[int]) -> None:
        asked = self.asked(name)
        for unit, position, end in zip(units, positions, renumbered(ends, positions, len(self.units))):
            self._shared[len(self.units)] = position
            self.units.append(unit)
            unit.end, unit.asked, unit.libraries = end, asked, []
            self.known_modules.update(unit.modules)
        if self.is_importing():
            self.in_progress[-1].needs.add(name.partition(".")[0])
            self.monitor.modules_appeared()

    def after_reveal(self) -> None:
        if self.is_importing():
            self.resume()
