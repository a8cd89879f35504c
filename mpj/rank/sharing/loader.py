"""Make a profile's imports in the keeper or template, and exit at the first side effect that prevents sharing.

An import cannot be undone, so it is made in a child. The parent waits, and learns from a file in memory which import
was in progress, even if that has ended the process, as a call to MPI before MPI_Init does. It can then try without it.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import gc
import marshal
import os
import sys

from ...host import cleanup, linux
from .. import protocol
from ..hooks import mpi_settings
from . import effects, mpi, reseeding
from .tracer import INPUTS, Tracer, variables
from .units import INSTALLED, MPI, STANDARD, Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable, Collection

    # The imports that were under way, outermost first, and what was wrong. With no reason, the profile is out of date.
    Failure = tuple[list[str], str]

_CRASHES = (_signal.SIGSEGV, _signal.SIGBUS, _signal.SIGFPE, _signal.SIGILL, _signal.SIGABRT)
_SURVIVES_FORK = {"jemalloc_bg_thd"}  # pyarrow's allocator, which does without it in a child
# With these, MPI_Init fails at once, and does not make a world of one with files of its own.
_NO_MPI = {"PMI_FD": "1023", "PMI_RANK": "0", "PMI_SIZE": "2", **protocol.FAIL_WITHOUT_PMIX}
_libc = ctypes.CDLL(None)


class ProgressFile:
    """A file in memory where the child records the Failure to report if it exits now, or None once it is done."""

    def __init__(self) -> None:
        self._file = linux.file_in_memory(b"")[0]
        self.write(([], ""))

    def write(self, failure: Failure | None) -> None:
        os.pwrite(self._file.fileno(), marshal.dumps(failure), 0)

    def read(self) -> Any:
        return marshal.loads(os.pread(self._file.fileno(), 1 << 16, 0))

    def close(self) -> None:
        self._file.close()


def fork_attempt(progress: ProgressFile) -> Failure | None:
    """Fork a child to try the imports. Returns None in the child, and in the parent only if they have failed."""
    if not (pid := os.fork()):
        linux.signal_when_orphaned(_signal.SIGTERM)
        return None
    code = linux.exit_code(linux.wait_and_resume(pid))
    cleanup.remove_openmp_file(pid)
    failure: Failure | None = progress.read()
    if failure and (code >= 0 or -code in _CRASHES):
        cleanup.end_processes(cleanup.reap)
        return failure
    if code < 0:  # end as the child has, for whoever waits for us
        if -code != _signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


class Loader(Tracer):
    def __init__(
        self, rank_variables: Collection[str], known: dict[str, Unit], refused: Collection[str], progress: ProgressFile
    ):
        """`known` has the profile's units. A first run has none, and trusts its well-known packages to write caches."""
        super().__init__(rank_variables)
        self.monitor.defers = True
        self._known_units = known
        self._refused = refused
        self._progress = progress
        self._threads = set(os.listdir("/proc/self/task"))
        self._output = linux.file_in_memory(b"")[0]
        self._streams = [os.dup(1), os.dup(2)]
        self._step = ""
        self._env: dict[str, str | None] = {}

    def __enter__(self) -> Loader:
        for fd in (1, 2):
            os.dup2(self._output.fileno(), fd)
        for name, value in _NO_MPI.items():
            os.putenv(name, value)
        self._threshold = gc.get_threshold()
        gc.set_threshold(0)  # imports make much that lasts, and little garbage
        self.install()
        return self

    def __exit__(self, *_: object) -> None:
        self.uninstall()
        self._find_numpy_generators()
        gc.freeze()  # or the next collection would walk through all that the imports have made
        gc.set_threshold(*self._threshold)
        self._set_variables({})
        for name in _NO_MPI:
            os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)
        for fd, stream in enumerate(self._streams, 1):
            os.dup2(stream, fd)
            os.close(stream)
        self._output.close()
        self._progress.write(None)
        self._progress.close()

    def load(self, name: str, names: tuple[str, ...], env: dict[str, str | None]) -> None:
        """`from name import names`, with the variables that the program would have set by then."""
        self._enter_step(name, env)
        try:
            __import__(name, fromlist=names)
        except BaseException as error:
            self._fail(f"raises {type(error).__name__}")

    def load_library(self, name: str, action: Callable[[], object], env: dict[str, str | None]) -> None:
        """Load native code without importing it. `name` is what the profile refuses if that has side effects."""
        self._enter_step(name, env)
        before = effects.process_state()
        try:
            action()
        except OSError:
            return
        if effects.process_state() != before:
            self._fail("changes the process")
        self._check_native_effects(True)

    def _enter_step(self, name: str, env: dict[str, str | None]) -> None:
        self._step, self._env = name, env
        self._set_variables(env)
        self._record(self._crash())

    def _set_variables(self, env: dict[str, str | None]) -> None:
        now, first = variables(), self.first_variables
        changed = {name for name, _ in now.items() ^ first.items()}
        protocol.merged(
            os.environ, {os.fsdecode(name): os.fsdecode(first[name]) if name in first else None for name in changed}
        )
        protocol.merged(os.environ, env)

    def _crash(self) -> str:
        if MPI in sys.modules:
            return "starts or calls MPI"
        return "ends the process, as a start of MPI does before the fork"

    def _record(self, why: str, units: list[Unit] | None = None) -> None:
        names = [unit.name for unit in (self.in_progress if units is None else units)]
        self._progress.write((names or [self._step], why))

    def _fail(self, why: str) -> None:
        self._record(why)
        os._exit(1)

    def mark_unshareable(self, why: str) -> None:
        if self._known_units or why not in (effects.WRITES, effects.RUNS):
            self._fail(why)
        super().mark_unshareable(why)

    def own_module(self, spec: ModuleSpec) -> None:
        self._fail("")

    def began(self, unit: Unit) -> None:
        known = self._known_units.get(unit.name)
        if unit.name in self._refused:
            self.monitor.unit = None
            self._record(f"needs {unit.name}", self.in_progress[:-1])
            os._exit(1)
        unit.env = self._env
        unit.patched = known.patched if known else None if self._known_units else []
        if unit.kind != STANDARD:
            self._record(self._crash())

    def ended(self, unit: Unit) -> None:
        known = self._known_units.get(unit.name)
        if unit.kind != STANDARD or len(self.in_progress) == 1:
            self.monitor.unit = None
            self._check_native_effects(bool(unit.libraries))
            self.monitor.unit = unit
        if known and any(known.stamps.get(name, stamp) != stamp for name, stamp in unit.stamps.items()):
            self._fail("")
        if known and known.digests:
            self._compare(known.digests, self.digests(unit))
        if unit.patched is None and unit.kind == INSTALLED and unit.name != MPI:
            self.monitor.unit = None
            for path in unit.libraries:
                if why := effects.of_native_code(path, self.monitor.rank_variables):
                    self._fail(why)
        unit.patched = sorted({patch.module.__name__ for patch in unit.patches}) if self._known_units else None
        if unit.kind != STANDARD:
            self._record(self._crash(), self.in_progress[:-1])

    def _compare(self, learned: dict[str, bytes], found: dict[str, bytes]) -> None:
        for name in learned.keys() & found.keys() - {INPUTS}:
            if learned[name] != found[name]:
                same_inputs = learned[INPUTS] == found[INPUTS]
                self._fail(f"keeps a value in {name} that differs between processes" if same_inputs else "")

    def load_mpi(self, unit: Unit, load: Callable[[], Any]) -> Any:
        unit.rc = self._known_units[MPI].rc if MPI in self._known_units else mpi_settings.options()
        if why := mpi.why_unshareable(unit.rc):
            self._fail(why)
        module = self.run_unmonitored(lambda: mpi.load_unstarted(unit.rc, load))
        unit.libraries.append(module.__file__)
        self.monitor.watch_mpi(module)
        return module

    def _check_native_effects(self, has_libraries: bool) -> None:
        for stream in (sys.__stdout__, sys.__stderr__):
            stream.flush()  # type: ignore[union-attr]
        _libc.fflush(None)
        if self._output.tell():
            self._fail("writes output")
        if has_libraries and self._new_threads():
            # A pool that is made for forks, as OpenBLAS's is, ends its threads before one.
            if not (pid := _libc.fork()):
                _libc._exit(0)
            os.waitpid(pid, 0)
            cleanup.remove_openmp_file(pid)
            if not cleanup.wait_for(lambda: not self._new_threads(), 0.1):
                self._fail("starts a thread")

    def _new_threads(self) -> bool:
        tasks = set(os.listdir("/proc/self/task")) - self._threads
        self._threads.update(task for task in tasks if linux.Process(os.getpid(), int(task)).name in _SURVIVES_FORK)
        return not tasks <= self._threads

    def _find_numpy_generators(self) -> None:
        """Note in each unit the live numpy generators that it has seeded. numpy's global one is renewed by name."""
        entropy = self.monitor.entropy
        if any(unit.top != "numpy" for unit in entropy.values()):
            home = sys.modules["numpy.random.bit_generator"]
            kinds = {home.SeedSequence, *home.BitGenerator.__subclasses__()}
            found = [thing for thing in gc.get_objects() if type(thing) in kinds]
            for generator in sorted(found, key=lambda thing: type(thing) is not home.SeedSequence):
                if unit := entropy.get(reseeding.numpy_entropy(generator) or -1):
                    unit.generators.append(generator)
