"""Record in a `Unit` which files, variables and entropy its import reads, and which side effects it has.

An audit hook sees most of it. What raises no audit event is wrapped in proxies, which last for one outermost import.
"""

from __future__ import annotations

import _thread
import atexit
import os
import posix
import sys

from .. import protocol
from ..hooks import import_hooks
from . import effects, installation, reseeding
from .units import STANDARD, Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Collection, Iterable, Iterator

_UNSTAMPED = ("/proc/", "/sys/", "/dev/")
_ENTROPY = "reads the system's entropy"
_AUDITED = {"import", "ctypes.dlopen", "os.listdir", "os.scandir", *effects.EVENTS}
_ABSENT = object()


class ImportMonitor:
    def __init__(self, rank_variables: Collection[str], mark_unshareable: Callable[[str], None]) -> None:
        """`mark_unshareable` gets the reason why the current `unit`, which the tracer sets, cannot be shared."""
        self.unit: Unit | None = None
        self.defers = False  # exit and fork handlers are noted in the unit, and not registered
        self.rank_variables = rank_variables
        self.versions: dict[str, Any] = {}  # of every file that an import has looked at
        self.entropy: dict[int, Unit] = {}  # what numpy has seeded generators with
        self._mark_unshareable = mark_unshareable
        self._interceptors = _Interceptors()
        self._thread = 0
        self._seeding = False
        self._generator_states: dict[str, object] = {}

    def start(self) -> None:
        interceptors, self._thread = self._interceptors, _thread.get_ident()
        for holder, name in [(os, "stat"), (os, "lstat"), (posix, "stat")]:
            interceptors.on_function(holder, name, self._stat)
        interceptors.on_function(os, "access", self._access)
        for name in ("urandom", "getrandom"):
            interceptors.on_function(os, name, self._urandom)
        interceptors.on_function(os, "getpid", self._getpid)
        for stream in (sys.stdout, sys.stderr):
            interceptors.on_function(stream, "write", self._reporting("writes output"))
        for name in ("read", "readline"):
            interceptors.on_function(sys.stdin, name, self._reporting("reads the input"))
        if self.defers:
            interceptors.on_function(atexit, "register", self._defer)
            interceptors.on_function(atexit, "unregister", self._defer)
            interceptors.on_function(os, "register_at_fork", self._defer)
        interceptors.on_arguments(lambda: self._read("reads sys.argv"))
        interceptors.on_variables(self._variable)
        self.modules_appeared()
        effects.listen(self._audit)

    def modules_appeared(self) -> None:
        for name in ("numpy.random.bit_generator", *reseeding.GLOBAL_STATES):
            self.module_loaded(name)

    def stop(self, modules: Iterable[Any]) -> None:
        effects.listen(None)
        self._interceptors.remove(modules)
        self._generator_states.clear()
        self.unit = None

    def module_loaded(self, name: str) -> None:
        module = sys.modules.get(name)
        if module and name == "random" and hasattr(module, "_urandom"):
            self._interceptors.on_function(module, "_urandom", self._urandom)
            if hasattr(module, "Random") and module.Random.seed.__module__ == "random":  # it may be half imported
                self._interceptors.replace(module.Random, "seed", self._watched_seed(module.Random.seed))
        elif name == "numpy.random.bit_generator":
            self._interceptors.on_function(module, "randbits", self._numpy_seed)
        if module and name in reseeding.GLOBAL_STATES:
            try:
                self._generator_states[name] = reseeding.GLOBAL_STATES[name](module)
            except AttributeError:  # another package of that name
                return

    def watch_mpi(self, mpi: Any) -> None:
        """Report calls that would answer differently before MPI_Init. Any other call to MPI ends the process."""
        for name in ("Is_initialized", "Init", "Init_thread", "Wtime"):
            self._interceptors.on_function(mpi, name, self._reporting("calls MPI"))

    def check_generators(self) -> None:
        for name, before in self._generator_states.items():
            self._generator_states[name] = reseeding.GLOBAL_STATES[name](sys.modules[name])
            if self._generator_states[name] != before and not (self.unit and self.unit.top in reseeding.KNOWN_USERS):
                self._read(f"uses the global generator of {name}")

    def is_renewed(self, generator: Any) -> bool:
        unit = self.unit
        return reseeding.numpy_entropy(generator) in self.entropy or bool(unit and generator in unit.generators)

    def _current(self) -> Unit | None:
        return self.unit if _thread.get_ident() == self._thread and not import_hooks.acting else None

    def _read(self, why: str) -> None:
        """Mark the unit as unshareable, unless it is in the standard library, whose reads are known and renewed."""
        if (unit := self._current()) and unit.kind != STANDARD:
            self._mark_unshareable(why)

    def _reporting(self, why: str) -> Callable[..., object]:
        def action(original: Any, *args: Any, **kwargs: Any) -> Any:
            if self._current():
                self._mark_unshareable(why)
            return original(*args, **kwargs)

        return action

    def _variable(self, name: str | None) -> None:
        if unit := self._current():
            if name is None:
                unit.lists_variables = True
                unit.may_vary.add(_importing())
            else:
                unit.variables.add(name)
                if name in self.rank_variables or protocol.is_per_job(name):
                    self._read(f"reads {name}")

    def _getpid(self, original: Any) -> Any:
        if unit := self._current():
            unit.may_vary.add(_importing())
        return original()

    def _defer(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Leave an exit or fork handler to the rank, unless it is the standard library's, which all packages need."""
        caller = sys._getframe(2).f_code.co_filename
        unit = self._current()
        if not unit or unit.kind == STANDARD or caller.endswith("/weakref.py"):
            return original(*args, **kwargs)
        unit.deferred.append((original, args, kwargs))
        return args[0] if original.__name__ == "register" else None

    # Entropy

    def _urandom(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._seeding and _importing() not in reseeding.KNOWN_READERS:
            self._read(_ENTROPY)
        return original(*args, **kwargs)

    def _numpy_seed(self, original: Any, bits: int) -> Any:
        self._seeding = True
        try:
            number = original(bits)
        finally:
            self._seeding = False
        if unit := self._current():
            self.entropy[number] = unit
            unit.may_vary.add(_importing())
        return number

    def _watched_seed(self, original: Any) -> Any:
        def seed(generator: Any, a: Any = None, *args: Any, **kwargs: Any) -> Any:
            if unit := self._current():
                unit.generators = [other for other in unit.generators if other is not generator]
                if a is None:
                    unit.generators.append(generator)
                    unit.may_vary.add(_importing())
            return original(generator, a, *args, **kwargs)

        return seed

    # Files

    def _audit(self, event: str, args: Any) -> None:
        if event not in _AUDITED or not (unit := self._current()):
            return
        if event in ("import", "ctypes.dlopen"):
            library = args[event == "import"]
            if isinstance(library, str) and unit.kind != STANDARD:
                unit.libraries.append(library)
                self._note(library if event == "import" else "")
        elif event in ("os.listdir", "os.scandir"):
            self._note(args[0] or ".", listed=True)
        elif why := effects.of_event(event, args):
            self._mark_unshareable(why)
        elif event in ("open", "os.mkdir") and not str(args[0]).endswith(".pyc"):
            if args[0] in ("/dev/urandom", "/dev/random"):
                self._read(_ENTROPY)
            if event == "os.mkdir" or not args[2] & os.O_ACCMODE:
                self._note(args[0])

    def _stat(self, original: Any, path: Any, **kwargs: Any) -> Any:
        try:
            status = original(path, **kwargs)
        except OSError:
            self._note(path, known=(None,))
            raise
        if status.st_mode & 0o170000 != 0o120000:  # a link's target is looked at next
            self._note(path, known=(installation.version_of(status, listed=False),))
        return status

    def _access(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        self._note(path)
        return original(path, *args, **kwargs)

    def _note(self, path: Any, listed: bool = False, known: tuple[object] | None = None) -> None:
        """Record the version of a file. The first one seen is kept, so a change during the import is detected."""
        if isinstance(path, int) or not (unit := self._current()):
            return
        path = path if type(path) is str else os.fsdecode(path)
        seen = self.versions.get(path, ())
        if path.startswith(_UNSTAMPED) or not path:
            return
        if seen == () or (listed and seen and len(seen) == 1):
            seen = self.versions[path] = known[0] if known else installation.version(path, listed)
        if not (installation.is_installed(path) or path.startswith(_folders_of(unit))):
            unit.files[path] = seen


def _folders_of(unit: Unit) -> tuple[str, ...]:
    folders = getattr(sys.modules.get(unit.top), "__dict__", {}).get("__path__")
    return tuple(folders) if type(folders) is list else ()


def _importing() -> str:
    """The name of the module whose top-level code is running."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


class _FunctionProxy:
    """Routes a function's calls through `action`. Unlike a wrapper it equals the original, and binds no `self`."""

    def __init__(self, original: Any, action: Callable[..., object]) -> None:
        self.__wrapped__ = original
        self._action: Callable[..., object] | None = action

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._action:
            return self._action(self.__wrapped__, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


class _ArgvProxy(list):  # type: ignore[type-arg]
    """Reports each use of sys.argv and forwards it, since a module may keep it, as `def main(argv=sys.argv)` does."""

    def __init__(self, original: list[str], on_read: Callable[[], None]) -> None:
        self._original = original
        self._action: Callable[[], None] | None = on_read

    def _used(self) -> list[str]:
        if self._action:
            self._action()
        return self._original

    def __radd__(self, other: Any) -> Any:
        return other + self._used()

    def __reduce_ex__(self, _: object) -> Any:
        return list, (self._used(),)


def _forwarding(name: str) -> Any:
    return lambda self, *args, **kwargs: getattr(self._used(), name)(*args, **kwargs)


for _name in vars(list).keys() - vars(_ArgvProxy).keys() - {"__new__", "__getattribute__", "__class_getitem__"}:
    if callable(vars(list)[_name]):
        setattr(_ArgvProxy, _name, _forwarding(_name))


class _Interceptors:
    def __init__(self) -> None:
        self._placed: list[tuple[Any, str, Any, Any]] = []  # where, under which name, what was there, and the proxy
        self._environ_class: Any = None

    def on_function(self, holder: Any, name: str, action: Callable[..., object]) -> None:
        """Route the calls of `holder.name` to `action`, which gets the original function and the arguments."""
        original = getattr(holder, name, None)
        if original and type(original) is not _FunctionProxy and hasattr(holder, "__dict__"):
            self.replace(holder, name, _FunctionProxy(original, action))

    def replace(self, holder: Any, name: str, proxy: object) -> None:
        self._placed.append((holder, name, vars(holder).get(name, _ABSENT), proxy))
        setattr(holder, name, proxy)

    def on_arguments(self, on_read: Callable[[], None]) -> None:
        for name in ("argv", "orig_argv"):
            if type(getattr(sys, name, None)) is list:
                self.replace(sys, name, _ArgvProxy(getattr(sys, name), on_read))

    def on_variables(self, on_read: Callable[[str | None], None]) -> None:
        """Call `on_read` with each variable that is read, or None for a listing. A copy of all counts as a listing."""
        base: Any = type(os.environ)
        listed: set[object] = set()

        def getitem(environ: Any, name: Any) -> Any:
            if name in listed:
                listed.remove(name)
            elif isinstance(name, (str, bytes)):
                on_read(os.fsdecode(name))
            return base.__getitem__(environ, name)

        def names(environ: Any) -> Iterator[Any]:
            on_read(None)
            listed.update(base.__iter__(environ))
            return iter(list(base.__iter__(environ)))

        if base is type(os.environb):
            self._environ_class = base
            watched = type(base.__name__, (base,), {"__getitem__": getitem, "__iter__": names})
            os.environ.__class__ = os.environb.__class__ = watched

    def remove(self, modules: Iterable[Any]) -> None:
        """Remove all proxies, also from these modules, which may have copied them by `from os import urandom`."""
        if self._environ_class:
            os.environ.__class__ = os.environb.__class__ = self._environ_class
        originals, kinds = {}, {_FunctionProxy, _ArgvProxy}
        for holder, name, original, proxy in reversed(self._placed):
            if type(proxy) in kinds:
                proxy._action = None
            if vars(holder).get(name) is proxy:
                (delattr(holder, name) if original is _ABSENT else setattr(holder, name, original))
            originals[id(proxy)] = proxy.__wrapped__ if type(proxy) is _FunctionProxy else original

        for namespace in (vars(module) for module in modules if type(module) is type(sys)):
            if not kinds.isdisjoint(map(type, namespace.values())):  # id() is slow under an audit hook
                namespace.update({key: originals[id(old)] for key, old in namespace.items() if id(old) in originals})
        self._placed, self._environ_class = [], None
