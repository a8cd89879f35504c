"""Giving each rank its own copy of the program's modules, while all share the libraries.

A rank imports its copies itself, under no shared lock, since their top-level code may wait for other ranks.
`sys.modules` holds a proxy for each, through which pickle and others reach the running rank's copy.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import os
import sys
import threading
from collections.abc import MutableMapping
from importlib.machinery import ExtensionFileLoader, PathFinder
from importlib.util import module_from_spec, resolve_name
from types import ModuleType

from .. import entry
from ..hooks.frames import as_importlib_frame
from ..sharing import installation
from ..sharing.mpi import MPI
from . import ranks
from .ranks import running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable, Iterator, Sequence

_ALWAYS_SHARED = {"mpi4py", "mpj", "numpy", "scipy", "pandas", "matplotlib"}
_import, _import_module, _reload = builtins.__import__, importlib.import_module, importlib.reload
_program_folders: set[str] = set()
_program_packages: set[str] = set()  # what is run by name is the program, even if it is installed
_folder_of_section: dict[int, str] = {}
_extensions: dict[str, ModuleType] = {}  # a compiled module cannot be loaded twice
_import_lock = threading.RLock()  # libraries' circular imports break if two threads come in at different ends


class _ModuleProxy(ModuleType):
    def __getattribute__(self, attribute: str) -> Any:
        module = _copy_behind(self)
        return getattr(module, attribute) if module else ModuleType.__getattribute__(self, attribute)

    def __setattr__(self, attribute: str, value: object) -> None:
        ModuleType.__setattr__(_copy_behind(self) or self, attribute, value)

    def __delattr__(self, attribute: str) -> None:
        ModuleType.__delattr__(_copy_behind(self) or self, attribute)


def _copy_behind(proxy: _ModuleProxy) -> ModuleType | None:
    return ranks.current().modules.get(ModuleType.__getattribute__(proxy, "__name__"))


class OwnModules(MutableMapping):  # type: ignore[type-arg]
    """`sys.modules` as the running rank should see it, for a library that cannot work with proxies."""

    def __getitem__(self, name: str) -> ModuleType:
        return ranks.current().modules[name] if type(sys.modules[name]) is _ModuleProxy else sys.modules[name]

    def __setitem__(self, name: str, module: ModuleType) -> None:
        sys.modules.setdefault(name, _ModuleProxy(name))
        ranks.current().modules[name] = module

    def __delitem__(self, name: str) -> None:
        del ranks.current().modules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(sys.modules))

    def __len__(self) -> int:
        return len(sys.modules)


def install(program_folders: list[str]) -> None:
    _program_folders.update(program_folders)
    for rank in {rank.section: rank for rank in ranks.local.values()}.values():
        kind, target, *_ = rank.program
        if (folder := entry.first_folder(kind, target)) is not None:
            sys.path.insert(0, folder)
            _folder_of_section[rank.section] = folder or os.getcwd()
        if kind not in ("script", "code", "call"):
            _program_packages.add(target.replace(":", ".").partition(".")[0])
        if kind == "module":
            _import_module("runpy")._TempModule = _TempModule  # type: ignore[attr-defined]
    _program_folders.update(_folder_of_section.values())
    sys.modules["__main__"] = _ModuleProxy("__main__")
    builtins.__import__ = _import_for_rank
    importlib.import_module, importlib.reload = _import_module_for_rank, _reload_for_rank
    os.register_at_fork(after_in_child=_renew_lock)


def is_private(namespace: dict[str, Any]) -> bool:
    module = ranks.current().modules.get(namespace.get("__name__", ""))
    return bool(module) and vars(module) is namespace


@as_importlib_frame
def _import_for_rank(
    name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
) -> ModuleType:
    package = globals.get("__package__") if level and globals else None
    full = resolve_name("." * level + name, package) if package else name
    if name == MPI and fromlist == [] and running.library:  # only C's PyImport_Import passes a list
        raise ranks.unsupported(f"{running.library}, which calls MPI from C,")
    if globals and globals.get("__name__") == "__main__" and _is_command(globals):
        _program_packages.add(full.partition(".")[0])
    if (level and not package) or not _is_own(full):
        return _shared(full, _import, name, globals, locals, fromlist, level)
    module = _load(full)
    if not fromlist:
        return module if level else _load(full.partition(".")[0])
    if hasattr(module, "__path__"):
        for part in getattr(module, "__all__", ()) if "*" in fromlist else fromlist:
            if not hasattr(module, part) and _find(f"{full}.{part}", module):
                _load(f"{full}.{part}")
    return module


@as_importlib_frame
def _import_module_for_rank(name: str, package: str | None = None) -> ModuleType:
    full = resolve_name(name, package) if package else name
    return _load(full) if _is_own(full) else _shared(full, _import_module, name, package)


def _reload_for_rank(module: ModuleType) -> ModuleType:
    if not (is_private(vars(module)) and module.__spec__ and module.__spec__.loader):
        return _reload(module)
    module.__spec__.loader.exec_module(module)
    return module


def _is_command(namespace: dict[str, Any]) -> bool:
    """Whether `__main__` is an installed console script. What such a script imports is the program."""
    return bool(os.path.dirname(namespace.get("__file__") or "") == os.path.dirname(sys.executable))


def _is_own(name: str) -> bool:
    top = name.partition(".")[0]
    if top in sys.modules:
        return type(sys.modules[top]) is _ModuleProxy
    spec = _find(top, None) if top and top not in _ALWAYS_SHARED else None
    if not spec or installation.is_standard(spec) or isinstance(spec.loader, ExtensionFileLoader):
        return False
    folder = os.path.dirname(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    return top in _program_packages or folder in _program_folders or not _holds_libraries(folder)


@functools.lru_cache(None)
def _holds_libraries(folder: str) -> bool:
    if not folder or "-packages" in folder:
        return True
    return os.path.isdir(folder) and any(name.endswith(".dist-info") for name in os.listdir(folder))


def _find(name: str, parent: ModuleType | None) -> ModuleSpec | None:
    if parent:
        return installation.find(name, parent.__path__) if hasattr(parent, "__path__") else None
    # Sections share sys.path, and each must find the modules beside its own script first.
    folder = len(_program_folders) > 1 and _folder_of_section.get(ranks.current().section)
    spec = PathFinder.find_spec(name, [folder]) if folder else None
    return spec if spec and spec.origin else installation.find(name)


@as_importlib_frame
def _shared(name: str, importer: Callable[..., ModuleType], *args: object) -> ModuleType:
    if running.library:
        return importer(*args)
    running.library = name
    try:
        if name in sys.modules or threading.get_ident() != ranks.current().thread_id:
            return importer(*args)
        with _import_lock:
            return importer(*args)
    finally:
        running.library = None


@as_importlib_frame
def _load(name: str) -> ModuleType:
    rank = ranks.current()
    parent_name, _, child = name.rpartition(".")
    parent = _load(parent_name) if parent_name and name not in rank.modules else None
    with rank.own(("importing", name), threading.RLock):
        if name in rank.modules:
            return rank.modules[name]
        if (known := sys.modules.get(name)) and type(known) is not _ModuleProxy and name not in _extensions:
            return known  # the program has put it there
        if not (spec := _find(name, parent)):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        module = _load_extension(spec) if isinstance(spec.loader, ExtensionFileLoader) else _load_copy(spec, rank)
        rank.modules[name] = module
        if parent:
            setattr(parent, child, module)
        return module


@as_importlib_frame
def _load_copy(spec: ModuleSpec, rank: ranks.Rank) -> ModuleType:
    module = module_from_spec(spec)
    if spec.name not in sys.modules:
        proxy = _ModuleProxy(spec.name)
        vars(proxy).update(vars(module))  # what a rank that has not imported it sees
        sys.modules.setdefault(spec.name, proxy)
    rank.modules[spec.name] = module
    try:
        if spec.loader:
            spec.loader.exec_module(module)
    except BaseException:
        del rank.modules[spec.name]
        raise
    return module


def _load_extension(spec: ModuleSpec) -> ModuleType:
    with _import_lock:
        if spec.name not in _extensions:
            _extensions[spec.name] = _shared(spec.name, _import_module, spec.name)
        return _extensions[spec.name]


def _renew_lock() -> None:
    global _import_lock
    _import_lock = threading.RLock()


class _TempModule:
    """A per-rank version of runpy._TempModule, with which `python -m mpi4py` and its like run the real program."""

    def __init__(self, name: str) -> None:
        self.module = ModuleType(name)
        self._name = name

    def __enter__(self) -> _TempModule:
        sys.modules.setdefault(self._name, _ModuleProxy(self._name))
        self._before = ranks.current().modules.get(self._name, self.module)
        ranks.current().modules[self._name] = self.module
        return self

    def __exit__(self, *_: object) -> None:
        ranks.current().modules[self._name] = self._before
