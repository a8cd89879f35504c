"""A program's shared imports in one keeper or template: choosing them, making them, and learning from the run.

The shepherd describes the job in `config`:

    programs        the kind and target of each forked section
    named           the modules of --preload
    cache           the folder of profiles
    rank_variables  the names of the variables that differ between ranks
    cpus            the different sets that ranks are bound to
    many, leads     whether the node has several ranks, and whether it has rank 0
    threads         whether ranks are threads, which have an import system of their own
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import marshal
import os
import sys

from ...host import cleanup, linux
from .. import entry
from ..hooks import failure, mpi_settings
from ..protocol import PLACES_THREADS
from . import effects, first_run, installation, mpi, preload, reseeding
from .hidden_modules import HiddenModules
from .loader import Loader, ProgressFile, fork_attempt
from .observer import Observer
from .profile import Profile
from .units import INSTALLED, MPI, STANDARD, Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

_MOST_ATTEMPTS = 8
_REPORT = "imports-"
# An OpenMP runtime that is told to place its threads notes, as it is loaded, which CPUs the process has.


class SharedImports:
    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config
        self._programs = programs = [tuple(program) for program in config["programs"]]
        self._rank_variables = set(config["rank_variables"])
        self._folders = [entry.first_folder(*program) for program in programs]
        self._is_plain = config["threads"] or sys.implementation.name != "cpython"
        kind, target = programs[0]
        learns = len(set(programs)) == 1 and not self._is_plain and not (kind == "call" and target.endswith(":"))
        where = os.path.realpath(target) if kind == "script" else (target, os.getcwd())
        self._identity = sys.executable, kind, where
        settings = [pair for pair in sorted(os.environ.items()) if pair[0].startswith(("MPI4PY_", "OMP_NUM_THREADS"))]
        shape = [config[name] for name in ("named", "rank_variables", "many", "leads")], len(config["cpus"]) > 1
        key = self._identity, sys.version, tuple(sys.flags), sys.warnoptions, sys.path, settings, shape
        self._profile = Profile(config["cache"] if learns else "", key, self._rank_variables)
        self._units: list[Unit] = []  # that this process has imported
        self._first_run: list[first_run.Import] = []
        self._libraries: list[str] = []
        self._hidden: HiddenModules | None = None
        self._named: list[str] = []
        self.description = ""  # for -v
        self.versions: dict[str, Any] = {}  # of the files that the imports have looked at

    # Before any rank is forked

    def load(self, retry: bool) -> None:
        """Make the shared imports, or raise UnsafeToFork.

        An import with side effects ends the process. With `retry`, the work is done in a child, and repeated without
        it.
        """
        # The collector never frees a frozen object, nor what one holds. The first exit handler runs last.
        atexit.register(gc.unfreeze)
        preload.check_not_shadowed(self._folders)
        self._first_run = self._leading_imports()
        cpus, own_cpus = self.config["cpus"], linux.allowed_cpus()
        if len(cpus) > 1 and (len(set(map(len, cpus))) > 1 or not os.environ.keys().isdisjoint(PLACES_THREADS)):
            raise preload.UnsafeToFork("libraries note as they are loaded which CPUs a rank has, and those differ")
        if cpus:
            linux.bind(cpus[0])
        try:
            with preload.FirstOnPath(self._folders[0]):
                entry.new_main()
                self._named = preload.load([(name, ()) for name in self.config["named"]])
                self._named += preload.load(self._first_run) if self._is_plain else []
                if not self._is_plain:
                    self._load_watched(retry)
                self._hidden = HiddenModules(self._units)
        finally:
            linux.bind(own_cpus)
            cleanup.remove_openmp_file(os.getpid())
        self.description = self._describe()
        gc.freeze()  # a collection in a rank would touch, and so copy, every page of shared objects

    def matches(self, config: dict[str, Any]) -> bool:
        """Whether a template's imports are those that a fresh keeper would make for this job."""
        if config != self.config:
            return False
        preload.check_not_shadowed(self._folders)
        profile = self._profile
        if not profile.is_current():
            loaded = profile.version, profile.reasons().keys()
            profile.load()
            if (profile.version, profile.reasons().keys()) != loaded:
                return False
        return bool(profile.version) or self._leading_imports() == self._first_run

    def variables_and_packages(self) -> tuple[set[str], set[str]]:
        """The variables that the imports or the program's settings are known to read, and the packages imported."""
        read = set().union(*(unit.variables for unit in self._units), self._profile.mentioned())
        return read, {unit.top for unit in self._units}

    def _leading_imports(self) -> list[first_run.Import]:
        found = []
        for program, folder in zip(self._programs, self._folders):
            with preload.FirstOnPath(folder):
                found.append([] if self._profile.version else first_run.leading_imports(*program))
        return [item for item in found[0] if all(item in others for others in found)]

    def _load_watched(self, retry: bool) -> None:
        profile = self._profile
        for _ in range(_MOST_ATTEMPTS):
            if not (profile.units or self._first_run):
                return
            progress = ProgressFile()
            if not (failed := retry and fork_attempt(progress)):
                self._load_steps(progress)
                return
            progress.close()
            names, why = failed
            if not profile.version:
                self._first_run = []
            elif why:
                profile.refuse(names, why)
            else:
                profile.forget()
                self._first_run = self._leading_imports()
        self._first_run = []

    def _load_steps(self, progress: ProgressFile) -> None:
        profile, reasons = self._profile, self._profile.reasons()
        known = {unit.name: unit for unit in profile.units}
        refused = {profile.units[position].name for position in reasons}
        with Loader(self._rank_variables, known, refused, progress) as loader:
            for name, names in self._first_run:
                loader.load("mpi4py" if name == MPI else name, names, {})
                if name == MPI and not mpi.why_unshareable(mpi_settings.options()):
                    loader.load(MPI, (), {})
            for position, unit in enumerate(profile.units):
                if position not in reasons and not unit.failed and unit.name not in sys.modules:
                    loader.load(unit.name, (), unit.env)
                elif position in reasons and not profile.process_change_before(position):
                    for path in (path for path in unit.libraries if path not in profile.refused):
                        action = mpi.load_library if unit.name == MPI else lambda: ctypes.CDLL(path)  # noqa: B023
                        loader.load_library(path, action, unit.env)
                        self._libraries.append(unit.name)
        self._units = loader.units
        searched = {entry for entry in sys.path if not installation.is_installed(entry)} | {".", os.getcwd()}
        self.versions = {path: version for path, version in loader.monitor.versions.items() if path not in searched}
        for unit in self._units:
            unit.files = {path: version for path, version in unit.files.items() if path not in searched}
        profile.confirm(self._units)

    def _describe(self) -> str:
        shared = self._named + _packages(self._units)
        shared += [f"the libraries of {name}" for name in dict.fromkeys(self._libraries)]
        lines = [f"ranks are forked after importing {', '.join(shared) or 'nothing'}"]
        if self._profile.path and not self._profile.version:
            lines.append("this run learns what else can be shared")
        said = set()
        for position, why in sorted(self._profile.reasons().items()):
            unit = self._profile.units[position]
            if unit.top not in said and (unit.kind != STANDARD or unit.harm):
                said.add(unit.top)
                lines.append(f"not shared: {unit.name} {why}")
        return "\n".join(lines)

    # In a rank

    def begin_rank(self, scratch: str, observes: bool, restart: Callable[[], object]) -> None:
        """Set up a rank that has just been forked. `restart` replaces this process by a fresh interpreter."""

        def give_up(name: str, why: str) -> NoReturn:
            unused = os.getpid() == pid and not effects.irreversible and _has_used_no_stream()
            self._write_report(scratch, {"refused": {name: f"was once imported after {why.replace(' has ', ' had ')}"}})
            if unused:
                restart()
            failure.give_up(
                f"{name} had been imported ahead, but {why} since, unlike in earlier runs; "
                "run the job again, and it will be imported afresh, or use --no-preload"
            )

        def report() -> None:
            if observer and os.getpid() == pid and not observer.in_progress:
                kind, target = self._programs[0]
                main = f"-c {target}" if kind == "code" else getattr(sys.modules.get("__main__"), "__file__", None)
                self._write_report(scratch, observer.report(main))

        pid = os.getpid()
        reseeding.renew_modules(sys.modules)
        observer = Observer(self._rank_variables, self._profile.refused) if observes and self._profile.path else None
        if observer:
            observer.install()
            atexit.register(report)
        if self._hidden:
            self._hidden.serve(observer, give_up)

    def _write_report(self, scratch: str, report: dict[str, Any]) -> None:
        try:
            name = f"{_REPORT}{int(os.environ.get('MPJ_LOCAL_RANK', 0)):07}-{os.getpid()}-{len(report)}"
            with open(os.path.join(scratch, name), "wb") as file:
                file.write(marshal.dumps(report))
        except (OSError, ValueError):
            return

    # After the ranks have ended

    def learn(self, scratch: str, succeeded: bool) -> float:
        """Update the profile from the ranks' reports, and return the seconds that a warm start would save.

        The last rank's values count first, because rank 0's are often the defaults of a process that has no rank.
        """
        reports, seconds = [], 0.0
        for name in sorted((name for name in linux.names_in(scratch) if name.startswith(_REPORT)), reverse=True):
            try:
                with open(os.path.join(scratch, name), "rb") as file:
                    reports.append(marshal.load(file))
            except (OSError, EOFError, ValueError):
                continue
        if self._nothing_new(reports):
            return sum(unit.seconds for unit in self._units)
        for report in reports:
            report["units"] = list(map(self._unit, report.get("units", ())))
            seconds = max(seconds, sum(unit.seconds for unit in report["units"] if not unit.harm))
        if self._profile.path:
            self._profile.learn(reports, complete=succeeded and self._programs[0][0] != "call")
        return seconds

    def _nothing_new(self, reports: list[dict[str, Any]]) -> bool:
        """Whether the ranks have used every shared import and made no other: the usual case, and quick to tell."""
        entries = [entry for report in reports for entry in report.get("units", [None])]
        sources = {name for report in reports for name in report.get("sources", ())}
        taken = {entry[0] if isinstance(entry, tuple) else None for entry in entries}
        return taken == set(range(len(self._units))) and self._profile.knows(sources)

    def take_hint(self) -> bool:
        """Whether to suggest a warm start. True only the first time that it is asked for this program."""
        path = os.path.join(self.config["cache"], f"{installation.digest(self._identity).hex()}.hinted")
        try:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        except OSError:
            return False
        return True

    def _unit(self, entry: Any) -> Unit:
        if isinstance(entry, dict):
            return Unit.of(entry)
        unit = Unit.of(self._units[entry[0]].record())
        _, unit.end, unit.asked = entry
        unit.libraries = [path for path in unit.libraries if mpi.linked(path)]
        return unit

    def template_spec(self) -> dict[str, Any]:
        """Describe the template that would serve this program's next run."""
        reasons = self._profile.reasons()
        packages = _packages([unit for position, unit in enumerate(self._profile.units) if position not in reasons])
        return {
            "packages": packages or [name for name, _ in self._first_run],
            "version": self._profile.version or self._first_run,
            "order": self.config,
        }


def _packages(units: list[Unit]) -> list[str]:
    names = (
        unit.name if unit.name == MPI else unit.top for unit in units if unit.kind == INSTALLED and not unit.failed
    )
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def _has_used_no_stream() -> bool:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
        sys.stdin.reconfigure(encoding=sys.stdin.encoding)  # type: ignore[union-attr]  # refused after a read
    except (OSError, ValueError, AttributeError):
        return False
    return linux.bytes_written() == 0
